"""An operator's demotion is whole, and lasts until it is lifted."""

import pytest

from scheduler.demotions import Target
from serving_hooks.blocks import pack_tokens
from tests.scheduler.world import BLOCK, World, account

TEXT = "a system prompt that the operator does not want shared."
OTHER = "the other prefix, which stays as it is."
BLOCKS, OTHER_BLOCKS = len(TEXT) // BLOCK, len(OTHER) // BLOCK


def by_prefix(world, **options):
    rows = world.scheduler.prefixes.rows()
    [row] = [row for row in rows if row.blocks == BLOCKS]
    return world.scheduler.demote(
        "prefix", [world.scheduler.prefixes.target(row.prefix)], **options
    )


def by_content(world, **options):
    return world.scheduler.demote("content", [Target(pack_tokens(TEXT[:16].encode()))], **options)


def by_tenant(world, **options):
    targets = world.scheduler.prefixes.first_blocks(account("a"))
    return world.scheduler.demote("tenant", targets, subject=account("a"), **options)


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
    world.scheduler.lift([demotion.id])
    [job] = world.take_job(2)
    assert (job.task.start, job.task.low) == (0, world.scheduler.monitor.threshold.strictest)
    world.finish(job)
    world.run()
    assert world.offered(TEXT) == BLOCKS


def test_a_listed_prefix_is_demoted_whole_however_it_has_split(world):
    world.share(TEXT, "abc")
    [row] = [row for row in world.scheduler.prefixes.rows() if row.blocks == BLOCKS]
    world.share(TEXT[:40] + "and another ending", "defg")
    assert world.offered(TEXT) == BLOCKS
    world.scheduler.demote("prefix", [world.scheduler.prefixes.target(row.prefix)])
    world.run()
    assert world.offered(TEXT) == 0
    assert world.stats.demotions.total() == 1


def test_an_id_from_the_audit_log_demotes_its_whole_row(world):
    world.share(TEXT, "abc")
    world.share(TEXT[:40] + "and another ending", "d")
    world.share(TEXT, "e")
    record = [record for record in world.records if record["kind"] == "loan"][-1]
    world.scheduler.demote("prefix", [world.scheduler.prefixes.target(record["prefix"])])
    world.run()
    assert world.offered(TEXT) == 0


def test_all_holds_for_what_was_waiting(world):
    world.share(TEXT, "a")
    world.demote_all()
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
    world.scheduler.lift([by_content(world).id])
    world.finish(job)
    assert world.stats.events["void_verdicts"] == 1


def test_while_the_store_fails_nothing_is_lent(world):
    world.store.error = "the disk is full"
    world.run()
    assert world.offered(OTHER) == 0
    world.store.error = None
    world.run()
    assert world.offered(OTHER) == OTHER_BLOCKS
