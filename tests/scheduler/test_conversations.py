"""A conversation costs what is new in it, and is judged as if each turn had been sent whole."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from serving_hooks import hook, wire
from tests.scheduler.world import BLOCK, GUARD, World, clear_blocks

HEAD = "a system prompt that several tenants use. " * 30
HEAD_BLOCKS = len(HEAD) // BLOCK


class Watched(World):
    def __init__(self, **settings):
        self.publishes = []
        super().__init__(**settings)

    def to_detector(self, report):
        self.publishes += [report] if isinstance(report, wire.Publish) else []
        super().to_detector(report)


def turns(seed, count, length=200):
    draw, text = random.Random(seed), HEAD
    for _ in range(count):
        yield (text := text + "".join(draw.choices("abcdefg ", k=length)))


def test_each_token_is_sent_and_held_once():
    world = Watched()
    for text in turns(0, 20):
        world.share(text, "a")
    assert sum(len(publish.tokens) for publish in world.publishes) == 4 * len(text)
    [request], [vote] = world.core.prompts.held, world.core.prompts.votes
    assert len(list(world.core.tree.match(world.model, request.ids))) == 1
    assert vote.ids == request.ids
    assert world.stats.tiers[2]["chars"] < 1.1 * len(text)


def test_turns_far_past_what_is_shared_are_not_sent_and_still_keep_the_vote(monkeypatch):
    monkeypatch.setattr(hook, "MAX_UNSHARED_TOKENS", 2000)
    world = Watched(vote_seconds=100)
    for one, other in zip(turns(0, 30), turns(1, 30), strict=True):
        world.send("a", one)
        world.send("b", other)
        world.run(20)
    assert [publish.tokens for publish in world.publishes[-20:]] == [b""] * 20
    assert world.stats.tiers[1]["verdicts"] < 30
    assert max(len(request.tokens) for request in world.core.prompts.held) <= 4 * (len(HEAD) + 2000)
    assert world.offered(HEAD) == HEAD_BLOCKS
    assert not +world.stats.demotions


def test_a_conversation_that_voters_have_in_common_is_shared_to_its_end(monkeypatch):
    monkeypatch.setattr(hook, "MAX_UNSHARED_TOKENS", 2000)
    world = World()
    for text in turns(0, 30):
        world.share(text)
    assert world.offered(text) == len(text) // BLOCK


def test_a_detector_that_no_longer_holds_the_place_asks_again():
    world = Watched(hold_seconds=10)
    first, second = turns(0, 2)
    world.share(first, "a")
    world.run(11)
    world.share(second, "ab")
    assert [publish.start > 0 for publish in world.publishes] == [False, True, False, False]
    assert world.offered(second) == len(second) // BLOCK


def test_a_stop_in_the_head_is_not_looked_for_again_at_each_turn():
    world, head = World(), f"{HEAD[:200]} NAME! {HEAD}"
    for number, text in enumerate(turns(0, 10)):
        world.share(head + text)
        if not number:
            verdicts = world.stats.tiers[2]["verdicts"]
    assert world.stats.tiers[2]["verdicts"] <= verdicts + 2
    assert world.offered(head) == (201 - GUARD) // BLOCK


def test_a_turn_that_completes_a_secret_takes_back_what_was_shared_of_it():
    world = World()
    world.share(f"{HEAD} and ")
    assert world.offered(f"{HEAD} and ") == (len(HEAD) + 5) // BLOCK
    world.share(f"{HEAD} and 7")
    assert world.offered(f"{HEAD} and ") == (len(HEAD) + 5 - GUARD) // BLOCK


@given(st.lists(st.sampled_from(["plain words ", "more of them, " * 70, "7", "WORD!"]), max_size=6))
@settings(max_examples=40)
def test_turn_by_turn_ends_where_the_whole_would(parts):
    world, text = World(), "the opening "
    world.share(text)
    for part in parts:
        world.share(text := text + part)
    assert world.offered(text) == clear_blocks(text)


@pytest.mark.parametrize("change", [{"id": 1}, {"tokens": b"", "start": 0}, {"account": "another"}])
def test_a_publish_that_does_not_fit_is_refused(change):
    world = World()
    first, second = turns(0, 2)
    world.share(first, "a")
    world.send("a", second)
    world.to_detector(replace(world.engines[0].hook.mailbox.take_publish(), **change))
    assert world.stats.events["unexpected_reports"] == 1
    assert [len(request.tokens) for request in world.core.prompts.held] == [4 * len(first)]
