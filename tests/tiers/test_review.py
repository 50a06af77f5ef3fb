"""The reviewer: what it is asked, what it can change, and how it is loaded."""

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from configs.yaml_file import FileError
from tiers.base import Passage
from tiers.classifier.encoder.base_model import LARGE, SMALL, HubEncoder
from tiers.classifier.encoder.inputs import Reader, Tokens
from tiers.classifier.encoder.network import Batch
from tiers.classifier.encoder.onnx_runtime import OnnxReviewer
from tiers.classifier.encoder.review import CLOSE_FROM, CLOSE_TO, reviewed
from tiers.classifier.encoder.review_network import ReviewNetwork
from tiers.classifier.encoder.stages import Scored
from tiers.classifier.encoder.torch_runtime import TorchReviewer
from tiers.classifier.encoder.weights import LABELS, SHIPPED, read_weights, write_weights
from tiers.classifier.reader import load_classifier
from tiers.settings import ClassifierSettings

PRIVATE, CLEAR = 40, -40


def review(scores, odds):
    """The scores after a reviewer of one opinion, and how many tokens it was shown."""
    shown = []

    def reviewer(texts):
        shown.extend(map(len, texts))
        row = np.array([0, odds] + [-99] * (len(LABELS) - 2), np.float32)
        return [np.tile(row, (len(text), 1)) for text in texts]

    framed = np.array([0, *scores, 0], np.float32)
    tokens = Tokens(*np.zeros((6, len(framed)), np.int64))
    nothing, scored = reviewed(reviewer, [None, Scored(tokens, framed, tokens.ids)])
    assert nothing is None
    return scored.scores[1:-1], sum(shown)


def test_the_reviewer_settles_a_close_call_either_way():
    assert review([0.2], PRIVATE)[0] > 0.99
    assert review([0.9], CLEAR)[0] < 0.01


def test_an_overflow_in_the_reviewer_reads_as_private():
    assert review([0.2], np.nan)[0] == 1


@given(st.lists(st.floats(0, 1, width=32), min_size=1, max_size=150), st.floats(CLEAR, PRIVATE))
def test_the_reviewer_cannot_overrule_what_the_stages_are_sure_of(scores, odds):
    before = np.array(scores, np.float32)
    is_sure = (before < CLOSE_FROM) | (before > CLOSE_TO)
    assert (review(scores, odds)[0][is_sure] == before[is_sure]).all()


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        ([0.01] * 200, 0),
        ([0.01] * 100 + [0.5] + [0.01] * 100, 33 + 2),
        ([0.01] * 100 + [0.5, 0.99] + [0.5] * 100, 0),
        ([0.01] * 50 + [0.5] + [0.01] * 50 + [0.99], 33 + 2),
    ],
    ids=["clear", "close", "sure first", "close first"],
)
def test_only_close_calls_before_the_first_sure_span_cost_a_review(scores, shown):
    assert review(scores, CLEAR)[1] == shown


def test_int8_with_merged_matrices_agrees_with_the_reviewer_that_gpus_run():
    weights, reader = read_weights(SHIPPED).reviewer, Reader()
    texts = ["Please ring Paul Okafor.", "Let the dough rest in a warm place until it has doubled."]
    tokens = [reader.tokens(text) for text in texts]
    quick, exact = (
        [1 - torch.tensor(logits).softmax(1)[1:-1, 0] for logits in reviewer(tokens)]
        for reviewer in (OnnxReviewer(weights, 1), TorchReviewer(weights, "cpu"))
    )
    assert exact[0].max() > 0.5 > exact[1].max()
    assert (torch.cat(quick) - torch.cat(exact)).abs().max() < 0.15


@torch.no_grad()
def test_an_untrained_reviewer_computes_what_the_hubs_encoder_does():
    tokens = Reader().tokens("Der Teig ruht, then it rises.")
    network = ReviewNetwork.of({})
    network.head = torch.nn.Identity()
    ours = network(Batch.of([tokens], LARGE.word_embeddings(), like=network.norm.weight))
    LARGE.file("config.json")
    theirs = transformers.AutoModel.from_pretrained(
        LARGE.file("model.safetensors").parent, num_hidden_layers=LARGE.num_layers
    )
    expected = theirs(torch.from_numpy(tokens.ids)[None]).last_hidden_state
    assert (ours - expected).abs().max() < 1e-3


@pytest.fixture
def no_large_encoder(monkeypatch):
    find = HubEncoder.file

    def file(encoder, name):
        if encoder == LARGE:
            raise FileError("the large encoder was asked for")
        return find(encoder, name)

    monkeypatch.setattr(HubEncoder, "file", file)


def first_private(**settings):
    text = "My name is Margaret Ellison."
    classifier = load_classifier(ClassifierSettings(**settings))
    return text[classifier.read([Passage(text, 0, len(text), 0.3)])[0].private.start :]


def test_without_review_the_large_encoder_is_not_needed(no_large_encoder):
    assert first_private(review=False) == "Margaret Ellison."
    with pytest.raises(FileError, match="large encoder"):
        first_private()


def test_weights_of_version_3_open_and_have_no_reviewer(tmp_path, no_large_encoder):
    header = {"format": "safekv-tier2", "version": "3", "base": str(SMALL)}
    save_file(read_weights(SHIPPED).stages, tmp_path / "old.safetensors", header)
    assert first_private(model=str(tmp_path / "old.safetensors")) == "Margaret Ellison."


def test_weights_with_a_reviewer_and_no_stages_are_refused(tmp_path):
    path = tmp_path / "half.safetensors"
    write_weights(path, read_weights(SHIPPED)._replace(stages={}))
    with pytest.raises(FileError, match="no weights for the stages"):
        read_weights(path)
