"""Openings that several accounts send and that are not shared, as the operator sees them."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.views import missed as view
from serving_hooks import openings, wire
from serving_hooks.scope import Policy
from serving_hooks.templates import Template
from serving_hooks.wire import Mode
from tests.scheduler.world import World, declaring


def text(seed, length):
    return "".join(random.Random(seed).choices("abcdefg", k=length))


OPENING = text(0, 1024)


def send(world, tenants, opening=OPENING, policy=Policy.BORROWS, engine=0):
    """Each tenant asks a question of its own. Returns the frames that the engine sent."""
    for tenant in tenants:
        world.send(tenant, opening + tenant * 200, engine, policy)
    reports = list(iter(world.engines[engine].hook.mailbox.take_openings, None))
    for report in reports:
        world.to_detector(report)
    world.run()
    return b"".join(map(wire.encode, reports))


def missed(world, *keys):
    return [row[1:] for row in world.rows("state", *keys) if row[0] == "missed"]


@pytest.fixture
def world():
    return declaring({}, num_engines=2, min_tenants=3)


def test_a_row_needs_enough_accounts_on_any_engines_and_shares_nothing(world):
    send(world, "aab")
    assert missed(world) == []
    send(world, "c", engine=1, policy=Policy.DECLARED)
    keys = "tokens", "tenants", "lost_savings", "leaves", "leaves_at"
    assert missed(world, *keys) == [(1024, 3, 2 * 1024, None, None)]
    assert world.scheduler.missed.num_tokens == 1024
    assert world.offered(OPENING) == 0
    assert world.scheduler.prefixes.find(missed(world, "prefix")[0][0]) is None


@pytest.mark.parametrize("policy", Policy)
def test_every_policy_but_isolated_counts(world, policy):
    frames = send(world, "abc", f"1{OPENING}", policy)
    assert bool(frames) == bool(missed(world)) == (policy is not Policy.ISOLATED)


def test_a_short_opening_is_no_row(world):
    send(world, "abc", OPENING[:100])
    assert missed(world) == []


def test_a_new_release_leaves_the_declared_one_until_it_is_declared_too(world):
    world.core.declare(Template("agent@1", text=f"{OPENING} "))
    world.run()
    send(world, "abc")
    assert (missed(world), world.scheduler.missed.num_tokens) == ([], 0)
    release = OPENING[:500] + "-" + text(1, 1035)
    send(world, "def", release)
    keys = "tokens", "leaves", "leaves_at", "lost_tokens", "lost_savings"
    assert missed(world, *keys) == [(1536, "agent@1", 500, 1036, 2 * 1036)]
    world.core.declare(Template("agent@2", text=f"{release} "))
    world.run()
    assert missed(world) == []


def test_what_is_promoted_is_not_missed(world):
    send(world, "abc")
    assert len(missed(world)) == 1
    send(world, "def", policy=Policy.DETECTED)
    assert missed(world) == []


def test_each_token_lost_counts_in_one_row(world):
    send(world, "abc", OPENING + text(1, 512))
    send(world, "def")
    assert missed(world, "tokens", "tenants", "lost_savings") == [(1024, 6, 5120), (1536, 3, 1024)]


def test_no_text_is_sent_and_nothing_is_stored_or_logged(world):
    stored, records = repr(world.store._tables), len(world.records)
    frames = send(world, "abc")
    assert missed(world)
    assert OPENING[:4].encode("utf-32-le") not in frames
    assert (repr(world.store._tables), len(world.records)) == (stored, records)
    before = missed(world, "prefix")
    world.restart_detector()
    world.run()
    assert missed(world) == []
    send(world, "def")
    assert missed(world, "prefix") not in ([], before), "the key is a new one"


def test_the_kill_switch_ends_the_counting(world):
    world.core.switch_mode(Mode.OFF)
    world.run()
    assert not send(world, "abc")
    world.core.switch_mode(Mode.SHADOW)
    world.run()
    assert not send(world, "")
    assert send(world, "abc")


def test_counts_lapse(world):
    send(world, "abc")
    world.run(view.KEPT_SECONDS)
    assert missed(world) == []


def test_one_accounts_flood_fills_no_memory_and_hides_no_row(monkeypatch):
    monkeypatch.setattr(view, "MAX_BYTES", 50_000)
    monkeypatch.setattr(openings, "MAX_QUEUED_TOKENS", 50_000)
    world = World(min_tenants=3)
    send(world, "abc")
    for number in range(200):
        world.send("z", text(number + 1, 500), policy=Policy.BORROWS)
    assert len(world.engines[0].hook.mailbox.openings._waiting) == 100
    send(world, "")
    assert len(world.scheduler.missed._sent.entries) < 40
    assert missed(world, "tenants") == [(3,)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("uvwxy"), st.text("01", min_size=1, max_size=3))))
def test_the_rows_agree_with_a_count_of_the_texts_themselves(sent):
    world, senders = World(min_tenants=3), {}
    for tenant, parts in sent:
        send(world, tenant, "".join(text(part, 256) for part in parts))
        for end in range(1, len(parts) + 1):
            senders.setdefault(parts[:end], set()).add(tenant)
    common = {parts: len(tenants) for parts, tenants in senders.items() if len(tenants) >= 3}
    longest = [p for p in common if not {f"{p}0", f"{p}1"} & common.keys()]
    assert sorted(missed(world, "tokens", "tenants")) == sorted(
        (256 * len(parts), common[parts]) for parts in longest
    )
