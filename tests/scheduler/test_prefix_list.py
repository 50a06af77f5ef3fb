import pytest

from serving_hooks.scope import Policy
from tests.scheduler.world import BLOCK, GUARD, World, declaring

TEXT = "a system prompt with a keyword in it, and no more..."
TOKENS = len(TEXT)


def test_one_prefix_is_one_row_with_its_branches_under_it():
    world = World()
    world.share("only one tenant has sent this", "a")
    world.share(TEXT, "abc")
    world.share(TEXT[:24] + "one tenant's variant", "d")
    [(head,)] = world.rows("prefix")
    assert world.rows("state", "tokens", "tenants") == [("shared", TOKENS, 4)]
    world.share(TEXT + "first branch", "ef")
    world.share(TEXT + "the second branch", "ghi")
    assert world.rows("parent", "tokens") == [(None, TOKENS), (head, 16), (head, 12)]


def test_savings_are_those_of_the_replies():
    world = World()
    world.share(TEXT, "ab")
    texts = [TEXT + "?", TEXT + "!", TEXT[:22]]
    cached = [world.send(f"{n % 2}", text, policy=Policy.BORROWS) for n, text in enumerate(texts)]
    world.run()
    assert world.rows("borrowers", "saved_tokens") == [(2, sum(cached) * BLOCK)]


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
    assert world.rows("state", "stopped_by", "lost_tokens") == [(state, stopped_by, lost)]


def test_a_row_that_a_new_rule_cut_short_names_the_rule():
    world = World()
    world.share(TEXT, "abc")
    world.switch_rules("k")
    world.run()
    shared = (TEXT.index("k") - GUARD) // BLOCK * BLOCK
    assert world.rows("shared_tokens", "stopped_by", "lost_tokens") == [
        (shared, "rule", TOKENS - shared)
    ]


def test_a_stop_shows_while_what_comes_before_it_waits_for_votes():
    world = World(min_tenants=3)
    world.share(f"{TEXT}7{TEXT}", "ab")
    stop = (TOKENS - GUARD) // BLOCK * BLOCK
    lost = 2 * TOKENS - stop
    assert world.rows("state", "stop_token", "lost_tokens") == [("waiting", stop, lost)]


def rename(world, prefix_id, name):
    world.scheduler.prefixes.rename(world.scheduler.prefixes.find(prefix_id), name)


def test_a_name_stays_with_most_of_its_text_through_a_split_and_a_restart():
    world = World()
    world.share(TEXT, "ab")
    [(first,)] = world.rows("prefix")
    rename(world, first, "support")
    assert not world.scheduler.prefixes.find("no such id")
    world.share(TEXT[:8] + "a second prompt, and a new one", "cde")
    world.restart_detector()
    world.run()
    world.run()
    assert world.rows("tokens", "name") == [(8, None), (28, None), (TOKENS - 8, "support")]
    named = world.rows("prefix")[-1][0]
    rename(world, first, "head")
    assert world.rows("name") == [("head",), (None,), ("support",)]
    rename(world, named, "")
    assert world.rows("name") == [("head",), (None,), (None,)]


def test_each_declared_prefix_is_one_row_whoever_sends_it():
    world = declaring({"short": TEXT[:20], "long": TEXT + " "})
    cached = [world.send(tenant, f"{TEXT}!") for tenant in "abc"]
    world.run()
    assert sorted(world.rows("name")) == [("long",), ("short",)]
    assert sum(saved for (saved,) in world.rows("saved_tokens")) == sum(cached) * BLOCK > 0


def test_a_declared_row_keeps_its_id_and_shows_no_stop_whatever_voters_add():
    world = declaring({"agent": f"7 {TEXT}"})
    before = world.rows("prefix", "state", "stop_token")
    world.share(f"7 {TEXT}", "abc")
    assert [
        row for row in world.rows("prefix", "state", "stop_token") if row[0] == before[0][0]
    ] == before
