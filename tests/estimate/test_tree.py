"""The tree of prompts, and the encoder that fills it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safekv.estimate import tree
from safekv.estimate.tokenizer import LocalTokenizer
from safekv.request_log import Renderer
from tests.request_log.samples import MODEL


@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(st.integers(0, 2), max_size=8))))
def test_the_tree_holds_each_prefix_once_with_its_tenants(prompts):
    root = tree.new_tree()
    ends = [tree.insert(root, np.array(p, np.uint32), tenant, 1) for tenant, p in prompts]
    assert [node.prefix().tolist() for node in ends] == [prompt for _, prompt in prompts]
    distinct = {tuple(p[: n + 1]) for _, p in prompts for n in range(len(p))}
    assert sum(len(node.tokens) for node in root.downwards()) == len(distinct)
    for node in list(root.downwards())[1:]:
        assert node.tenants == {t for t, p in prompts if p[: node.end] == node.prefix().tolist()}


@given(st.lists(st.lists(st.integers(0, 2), max_size=9)), st.integers(1, 3))
def test_blocks_have_one_name_exactly_if_their_prefixes_are_equal(prompts, size):
    root, names = tree.new_tree(), set()
    early = [
        (node := tree.insert(root, np.array(p, np.uint32)), node.blocks(size)) for p in prompts
    ]
    for prompt, (node, blocks) in zip(prompts, early, strict=True):
        assert node.blocks(size).tolist() == blocks.tolist()
        prefixes = [tuple(prompt[:end]) for end in range(size, len(prompt) + 1, size)]
        names.update(zip(blocks.tolist(), prefixes, strict=True))
    assert len(names) == len(dict(names)) == len({prefix for _, prefix in names})


@pytest.fixture(scope="module")
def renderer():
    return Renderer(MODEL)


PIECES = ["<|im_start|>", "<|im_end|>", "<|im_", "user", " ", "\n", "é", "\u0301", "12", "'s"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map("".join), max_size=4))
def test_the_encoder_gives_the_tokens_of_the_whole_text(renderer, texts):
    encoder = LocalTokenizer(renderer)
    for text in texts:
        assert encoder.encode_chat(text).tolist() == renderer.encode(text, add_special_tokens=False)
