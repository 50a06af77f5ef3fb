import pytest

from serving_hooks.declared import Declarations
from serving_hooks.scope import Policy
from serving_hooks.templates import Template
from tests.scheduler.test_declarations import ByteTokenizer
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


def test_a_stop_shows_while_what_comes_before_it_waits_for_votes():
    world = World(min_tenants=3)
    world.share(f"{TEXT}7{TEXT}", "ab")
    stop = (TOKENS - GUARD) // BLOCK * BLOCK
    lost = 2 * TOKENS - stop
    assert rows(world, "state", "stop_token", "lost_tokens") == [("waiting", stop, lost)]


def test_a_name_stays_with_most_of_its_text_through_a_split_and_a_restart():
    world = World()
    world.share(TEXT, "ab")
    [(first,)] = rows(world, "prefix")
    assert world.scheduler.prefixes.rename(first, "support")
    assert not world.scheduler.prefixes.rename("no such id", "other")
    world.share(TEXT[:8] + "a second prompt, and a new one", "cde")
    world.restart_detector()
    world.run()
    world.run()
    assert rows(world, "tokens", "name") == [(8, None), (28, None), (TOKENS - 8, "support")]
    named = rows(world, "prefix")[-1][0]
    world.scheduler.prefixes.rename(first, "head")
    assert rows(world, "name") == [("head",), (None,), ("support",)]
    world.scheduler.prefixes.rename(named, "")
    assert rows(world, "name") == [("head",), (None,), (None,)]


def declaring(**texts):
    world = World(0)
    world.engines.append(world.new_engine(declared=Declarations(tokenizer=ByteTokenizer())))
    for name, text in texts.items():
        world.scheduler.declarations.add(Template(name, text=text))
    world.run()
    return world


def test_each_declared_prefix_is_one_row_whoever_sends_it():
    world = declaring(short=TEXT[:20], long=TEXT)
    cached = [world.send(tenant, f"{TEXT}!") for tenant in "abc"]
    world.run()
    assert sorted(rows(world, "name")) == [("long",), ("short",)]
    assert sum(saved for (saved,) in rows(world, "saved_tokens")) == sum(cached) * BLOCK > 0


def test_demoting_a_branch_of_a_declared_prefix_leaves_its_head_and_its_sibling():
    world, sibling = declaring(agent=TEXT), TEXT[:16] + "another prompt, as common"
    world.share(TEXT, "ab")
    world.share(sibling, "cd")
    [row] = [row for row in world.scheduler.prefixes.rows() if row.name]
    world.scheduler.demote("prefix", [world.scheduler.prefixes.target(row.prefix)])
    world.run()
    assert (world.offered(TEXT), world.offered(sibling)) == (16 // BLOCK, len(sibling) // BLOCK)
