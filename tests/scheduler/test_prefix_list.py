import pytest

from serving_hooks.scope import Policy
from tests.scheduler.world import BLOCK, GUARD, World

TEXT = "a system prompt with a keyword in it, and no more..."
TOKENS = len(TEXT)


def rows(world, *keys):
    return [tuple(getattr(row, key) for key in keys) for row in world.scheduler.prefixes.rows()]


def test_one_prefix_is_one_row_with_its_branches_under_it():
    world = World()
    world.share("only one tenant has sent this", "a")
    world.share(TEXT, "abc")
    world.share(TEXT[:24] + "one tenant's variant", "d")
    [(head,)] = rows(world, "prefix")
    assert rows(world, "state", "tokens", "tenants") == [("shared", TOKENS, 4)]
    world.share(TEXT + "first branch", "ef")
    world.share(TEXT + "the second branch", "ghi")
    assert rows(world, "parent", "tokens") == [(None, TOKENS), (head, 16), (head, 12)]


def test_savings_are_those_of_the_replies():
    world = World()
    world.share(TEXT, "ab")
    texts = [TEXT + "?", TEXT + "!", TEXT[:22]]
    cached = [world.send(f"{n % 2}", text, policy=Policy.BORROWS) for n, text in enumerate(texts)]
    world.run()
    assert rows(world, "borrowers", "saved_tokens") == [(2, sum(cached) * BLOCK)]


@pytest.mark.parametrize(
    ("text", "senders", "state", "stopped_by"),
    [
        (TEXT, "ab", "waiting", None),
        (f"7 {TEXT}"[:TOKENS], "abcd", "stopped", "rule"),
        (f"NAME! {TEXT}"[:TOKENS], "abcd", "stopped", "word"),
    ],
)
def test_a_row_says_why_it_is_not_shared(text, senders, state, stopped_by):
    world = World(min_tenants=3)
    world.share(text, senders)
    lost = TOKENS if stopped_by else 0
    assert rows(world, "state", "stopped_by", "lost_tokens") == [(state, stopped_by, lost)]


def test_a_row_that_a_new_rule_cut_short_names_the_rule():
    world = World()
    world.share(TEXT, "abc")
    world.switch_rules("k")
    world.run()
    shared = (TEXT.index("k") - GUARD) // BLOCK * BLOCK
    assert rows(world, "shared_tokens", "stopped_by", "lost_tokens") == [
        (shared, "rule", TOKENS - shared)
    ]
