"""A lookup reads on within a grant, so each way that an entry can go must show in its grant."""

from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from serving_hooks.blocks import Model, pack_tokens, unpack_tokens
from serving_hooks.hook import Hook, Prompt
from serving_hooks.scope import Policy, Scope
from serving_hooks.settings import HookSettings
from serving_hooks.vllm.self_check import ScriptedDetector

MODEL = Model("model", b"", block_size=2)
TOKENS = list(range(12))
DIGESTS = list(MODEL.digests("", pack_tokens(TOKENS)))


def keys_of(account):
    return [f"{account}{position}".encode() for position in range(6)]


def prompt_of(account, **fields):
    return Prompt(Scope(Policy.DETECTED, account), TOKENS, keys_of(account), **fields)


def lent(hook):
    hook.step()
    return hook.look_up(prompt_of("c"), lambda key: not key.startswith(b"c")).keys


def promoted(**settings):
    hook = Hook(MODEL, HookSettings(detector="ipc://unused", **settings))
    detector = ScriptedDetector(hook)
    detector.grant(DIGESTS, {"a": keys_of("a")})
    assert lent(hook) == keys_of("a")
    return hook, detector


def test_a_demotion_inside_a_grant_ends_the_loan_there():
    hook, detector = promoted()
    detector.demote([DIGESTS[3]])
    assert lent(hook) == keys_of("a")[:3]


def test_a_newer_grant_replaces_the_middle_of_an_older_one():
    hook, detector = promoted()
    detector.grant(DIGESTS[2:4], {"b": keys_of("b")[2:4]})
    assert lent(hook) == [b"a0", b"a1", b"b2", b"b3", b"a4", b"a5"]


def test_an_entry_that_the_index_dropped_is_not_lent_from_its_grant():
    hook, detector = promoted(max_indexed_blocks=6)
    detector.grant(DIGESTS[:1], {"a": keys_of("a")})
    detector.grant([b"another prefix"], {"b": [b"b0"]})
    assert lent(hook) == [b"a0"]
    assert hook.hello().counters["indexed_blocks"] == 2


@pytest.mark.parametrize("place", range(12))
def test_a_prompt_that_leaves_a_grant_borrows_up_to_there(place):
    hook, _ = promoted()
    prompt = prompt_of("c")
    prompt.token_ids = [*TOKENS[:place], 99, *TOKENS[place + 1 :]]
    assert hook.look_up(prompt, keys_of("a").__contains__).keys == keys_of("a")[: place // 2]


def test_a_scope_with_a_head_of_its_own_keeps_the_rest_through_a_lapse():
    hook, detector = promoted()
    is_resident = {*keys_of("a"), b"c0"}.__contains__
    hook.record(prompt_of("c"), before := hook.look_up(prompt_of("c"), is_resident), 6)
    detector.renew(0)
    hook.step()
    assert hook.look_up(prompt_of("c"), is_resident).keys == before.keys
    assert len(before.keys) == 6
    assert hook.look_up(prompt_of("d"), is_resident).keys == []


def test_a_demotion_that_a_fault_cut_off_is_not_lost():
    hook, detector = promoted()
    detector.grant([["a digest that cannot be hashed"]], {"b": [b"b0"]})
    detector.demote(DIGESTS)
    with pytest.raises(TypeError):
        hook.step()
    detector.renew(3600)
    assert lent(hook) == []


@pytest.mark.parametrize("may_lend", [True, False])
def test_a_request_that_may_not_lend_is_not_published(may_lend):
    hook, _ = promoted()
    prompt = prompt_of("c", may_lend=may_lend)
    hook.record(prompt, hook.look_up(prompt, keys_of("a").__contains__), 5)
    assert hook.counters["borrowed_tokens"] == 10
    assert (hook.mailbox.take_publish() is not None) == may_lend


@given(st.lists(st.integers(0, 2**31 - 1)))
def test_an_array_packs_as_a_list_does(token_ids):
    assert pack_tokens(array("i", token_ids)) == pack_tokens(token_ids)
    assert list(unpack_tokens(pack_tokens(token_ids))) == token_ids


@given(st.integers(0, 11))
def test_a_digest_names_its_block_and_all_before_it(place):
    changed = MODEL.digests("", pack_tokens([*TOKENS[:place], 99, *TOKENS[place + 1 :]]))
    same = [ours == theirs for ours, theirs in zip(DIGESTS, changed, strict=True)]
    assert same == [position < place // 2 for position in range(6)]
