"""An operator's demotion covers what it names and no more, and lasts until it is lifted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.demotions import Target
from scheduler.prompt_text import without_dates
from scheduler.views.effect import effect_on
from serving_hooks.blocks import pack_tokens
from serving_hooks.declared import Declarations
from serving_hooks.templates import Template
from tests.scheduler.world import BLOCK, ByteTokenizer, World, account, declaring

TEXT = "a system prompt that the operator does not want shared."
OTHER = "the other prefix, which stays as it is."
BLOCKS, OTHER_BLOCKS = len(TEXT) // BLOCK, len(OTHER) // BLOCK


def by_prefix(world, **options):
    [prefix] = [prefix for prefix, blocks in world.rows("prefix", "blocks") if blocks == BLOCKS]
    return world.demote_row(prefix, **options)


def by_content(world, **options):
    return world.demote_text(TEXT, **options)


def by_tenant(world, **options):
    return world.core.demote_account(account("a"), **options)


@pytest.fixture
def world():
    world = World(min_tenants=3)
    world.share(OTHER, "xyz")
    return world


@pytest.mark.parametrize("demote", [by_prefix, by_content, by_tenant])
@pytest.mark.parametrize("senders", ["ab", "abcd"], ids=["waiting", "promoted"])
def test_it_outlasts_time_new_voters_and_restarts_until_lifted(world, demote, senders):
    world.share(TEXT, senders)
    demotion = demote(world)
    for event in (lambda: None, lambda: world.run(86400), world.restart_detector):
        event()
        world.run()
        world.share(OTHER, "xyz")
        world.share(TEXT, "efgh")
        assert (world.offered(TEXT), world.offered(OTHER)) == (0, OTHER_BLOCKS)
    world.core.lift(demotion.id)
    world.finish(*world.take_job(1))
    [job] = world.take_job(2)
    assert (job.task.start, job.task.low) == (0, world.scheduler.monitor.threshold.strictest)
    world.finish(job)
    world.run()
    assert world.offered(TEXT) == BLOCKS


def test_demoting_a_branch_leaves_its_head_its_sibling_and_the_same_words_elsewhere(world):
    texts = [
        head + end for head in ("the first head. ", "the other head. ") for end in (TEXT, OTHER)
    ]
    for text in texts:
        world.share(text, "abc")
    before = world.scheduler.prefixes.places()
    ids = world.core.tree.ids_of(world.model, pack_tokens(texts[0].encode()))
    [row] = [place.row for place in before if place.ids == ids]
    world.demote_row(row.prefix)
    effect = effect_on(world.core, before)
    for text in texts:
        world.share(text, "def")
    assert list(map(world.offered, texts)) == [4, *(len(text) // BLOCK for text in texts[1:])]
    assert (effect.num_blocks, [one["prefix"] for one in effect.ended]) == (
        row.blocks,
        [row.prefix],
    )


def test_an_id_from_the_audit_log_demotes_its_whole_row(world):
    world.share(TEXT, "abc")
    world.share(TEXT[:40] + "and another ending", "d")
    world.share(TEXT, "e")
    record = [record for record in world.records if record["kind"] == "loan"][-1]
    world.demote_row(record["prefix"])
    world.run()
    assert world.offered(TEXT) == 0


def test_all_holds_for_what_was_waiting(world):
    world.share(TEXT, "a")
    world.core.demote_all()
    world.share(TEXT, "bcde")
    world.share(new := "nobody had sent this before.", "bcd")
    assert list(map(world.offered, (TEXT, OTHER, new))) == [0, 0, len(new) // BLOCK]


def test_a_demoted_tenant_casts_no_vote_and_cannot_demote_by_sending(world):
    world.share(TEXT, "a")
    by_tenant(world)
    world.share(new := "something that it sends later.", "abc")
    world.share(OTHER, "a")
    assert (world.offered(new), world.offered(OTHER)) == (0, OTHER_BLOCKS)
    world.share(new, "d")
    assert world.offered(new) == len(new) // BLOCK


def test_a_timed_one_ends_and_a_longer_one_outlasts_it(world):
    world.share(TEXT, "abc")
    by_content(world, seconds=10)
    by_content(world, seconds=100)
    world.run(99)
    assert world.offered(TEXT) == 0
    world.run(1)
    assert world.offered(TEXT) == BLOCKS
    assert world.stats.promotion_seconds.summary()["p95"] == 0, "a demotion is not time to promote"


def test_a_reading_that_began_before_a_demotion_is_void(world):
    world.share(TEXT, "abc")
    world.send("d", TEXT)
    world.exchange()
    world.finish(*world.take_job(1))
    [job] = world.take_job(2)
    world.core.lift(by_content(world).id)
    world.finish(job)
    assert world.stats.events["void_verdicts"] == 1


def test_while_the_store_fails_nothing_is_lent(world):
    world.store.error = "the disk is full"
    world.run()
    assert world.offered(OTHER) == 0
    world.store.error = None
    world.run()
    assert world.offered(OTHER) == OTHER_BLOCKS


texts = st.lists(
    st.sampled_from(["ab", "abc ", "some boilerplate ", "d", "e f g "]), min_size=1, max_size=7
).map("".join)


@given(
    named=texts,
    others=st.lists(texts, max_size=4),
    ends=st.lists(texts, max_size=2),
    is_held=st.booleans(),
)
@settings(max_examples=150)
def test_a_new_one_ends_every_prompt_that_begins_with_its_text_and_no_other(
    named, others, ends, is_held
):
    covered = [
        named,
        *(named + end for end in ends),
        *(one for one in others if one.startswith(named)),
    ]
    spared = [one for one in others if not one.startswith(named)]
    world, without = World(), World()
    for text in (*covered, *spared):
        world.share(text)
    assert [world.offered(text) for text in covered] == [len(text) // BLOCK for text in covered]
    for text in spared:
        without.share(text)
    world.run(0 if is_held else world.settings.hold_seconds)
    world.demote_text(named)
    world.run()
    assert all(world.offered(text) <= len(named) // BLOCK for text in covered)
    if not is_held:
        # A vote that ends within the text cannot show that its prompt was another.
        for text in (*covered, *spared):
            world.share(text)
    for text in (*covered, *spared):
        assert world.offered(text) == without.offered(text), "as if they had never been sent"


@pytest.mark.parametrize("is_held", [True, False])
def test_it_ends_a_promotion_that_stops_short_of_its_text(world, is_held):
    for tenant in "abc":
        world.share(f"{TEXT} {tenant * 9}", tenant)
    assert world.offered(TEXT) == BLOCKS
    world.run(0 if is_held else world.settings.hold_seconds)
    by_content(world)
    world.run()
    assert (world.offered(TEXT), world.offered(OTHER)) == (0, OTHER_BLOCKS)


class Dated(World):
    """Its rules pass digits."""

    def scan(self, text, rules):
        return None, ()


@pytest.mark.parametrize(
    "dates",
    [
        ("9 Jan 2027", "10 Feb 2027"),
        ("2026-12-31", "2027-01-01"),
        ("Friday, May 1, 2026", "Wednesday, September 30, 2026"),
        ("2027年1月9日", "2027年11月10日"),
        ("2026-12-31 23:59:59 星期四", "2027-01-01 00:00:01 星期五"),
    ],
)
@pytest.mark.parametrize("by_row", [True, False])
def test_it_holds_on_any_date(dates, by_row):
    world = Dated()
    today, tomorrow = (f"Date: {date}. " for date in dates)
    world.share(today + TEXT)
    world.demote_row(*world.rows("prefix")[0]) if by_row else world.demote_text(today + TEXT)
    world.share(tomorrow + TEXT)
    assert world.offered(today + TEXT) == world.offered(tomorrow + TEXT) == 0
    world.share(tomorrow + OTHER)
    assert world.offered(tomorrow + OTHER) == len((tomorrow + OTHER).encode()) // BLOCK


def test_only_dates_are_blanked():
    text = b"order 2026, in 2025 and on 2026-03-04 or 5 March 2026."
    assert without_dates(text) == b"order 2026, in 2025 and on \0 or \0."


@pytest.mark.parametrize("demote", [by_tenant, lambda world: world.core.demote_all()])
def test_a_chat_templates_header_is_never_demoted_with_what_follows_it(demote):
    world, header = declaring({}, kind=Dated), ByteTokenizer().header
    for tenant in "abcd":
        world.share(header + tenant * 20, tenant)
    assert world.offered(header) > 4
    demote(world)
    world.share(new := header + OTHER, "xy")
    assert world.offered(new) == len(new) // BLOCK


def test_a_tenants_demotion_ends_no_declaration():
    world = declaring({"agent": f"{TEXT} "})
    world.share(TEXT, "abc")
    world.share(longer := TEXT + OTHER, "ab")
    by_tenant(world)
    world.run()
    assert world.offered(longer) == BLOCKS


def test_a_text_ends_its_declaration_although_that_steps_back_over_its_last_word():
    world = declaring({"agent": TEXT, "shorter": OTHER[:20], "alike": TEXT[:20] + OTHER})
    by_content(world)
    world.run()
    assert sorted(world.rows("name", "state")) == [
        ("agent", "demoted"),
        ("alike", "shared"),
        ("shorter", "shared"),
    ]
    assert world.offered(TEXT) == 20 // BLOCK


def test_all_covers_what_is_declared_although_no_engine_is_connected():
    world = declaring({"agent": f"{TEXT} "}, num_engines=0)
    world.core.demote_all()
    world.core.declare(Template("later", text=f"{OTHER} "))
    world.engines.append(world.new_engine(declared=Declarations(tokenizer=ByteTokenizer())))
    world.engines.append(world.new_engine(declared=[TEXT.encode()]))
    world.run()
    assert [world.offered(TEXT), world.offered(TEXT, 1), world.offered(OTHER)] == [
        0,
        0,
        OTHER_BLOCKS,
    ]


def test_an_opening_at_a_position_covers_any_head(world):
    world.core.demote_texts([Target(pack_tokens(TEXT[16:32].encode()), offset=16)])
    world.share(changed := TEXT.replace("a system", "b system"), "abc")
    assert world.offered(changed) == 16 // BLOCK


def test_a_prefix_that_awaits_its_text_after_a_restart_is_listed_and_can_be_demoted(world):
    world.share(TEXT, "abc")
    world.engines[0] = world.new_engine()
    world.restart_detector()
    by_prefix(world)
    for text in (TEXT, OTHER):
        world.run()
        world.share(text, "def")
    assert (world.offered(TEXT), world.offered(OTHER)) == (0, OTHER_BLOCKS)
