"""Declared prefixes reach every engine through the detector, with no restart."""

import pytest

from serving_hooks.declared import Declarations
from serving_hooks.templates import Template
from serving_hooks.wire import Mode
from tests.scheduler.world import BLOCK, LEASE, ByteTokenizer, World, declaring

TEXT = "an agent's prompt with 123 in it, declared whole. "
BLOCKS = len(TEXT.rstrip()) // BLOCK


@pytest.fixture
def world():
    return declaring({"agent": TEXT}, num_engines=2)


def borrowed(world):
    return [world.offered(TEXT, engine) for engine in range(len(world.engines))]


def test_one_is_shared_with_no_voter_until_it_is_removed(world):
    assert borrowed(world) == [BLOCKS] * 2
    world.core.undeclare("agent")
    world.run()
    assert borrowed(world) == [0, 0]


def test_it_outlasts_a_restart_of_everything(world):
    world.engines[:] = [world.new_engine(declared=Declarations(tokenizer=ByteTokenizer()))]
    world.restart_detector()
    world.run()
    assert borrowed(world) == [BLOCKS]


def test_a_demotion_wins_over_it(world):
    [row] = world.scheduler.prefixes.rows()
    assert (row.name, row.state, row.declared) == ("agent", "shared", True)
    demotion = world.demote_row(row.prefix)
    world.run()
    assert borrowed(world) == [0, 0]
    assert [row.state for row in world.scheduler.prefixes.rows()] == ["demoted"]
    world.core.lift(demotion.id)
    world.run()
    assert borrowed(world) == [BLOCKS] * 2


@pytest.mark.parametrize(("order", "blocks"), [(None, BLOCKS), ("demote", 0), ("off", 0)])
def test_an_engine_that_starts_lends_its_own_only_once_the_detector_has_answered(order, blocks):
    world = World(0)
    world.engines.append(world.new_engine(declared=[TEXT.encode()]))
    world.run()
    if order == "demote":
        [row] = world.scheduler.prefixes.rows()
        world.demote_row(row.prefix)
    elif order:
        world.core.switch_mode(Mode.OFF)
    world.engines[0] = world.new_engine(declared=[TEXT.encode()])
    assert borrowed(world) == [0]
    world.run()
    assert borrowed(world) == [blocks]


def test_an_engines_own_file_reloads_and_a_bad_one_changes_nothing(tmp_path):
    world, path = World(0), tmp_path / "declared.toml"
    path.write_text("version = 1")
    world.engines.append(world.new_engine(declared=Declarations((), path, ByteTokenizer())))
    for content, blocks, num_errors in (
        (f'version = 1\n[[prefixes]]\nname = "agent"\ntext = "{TEXT}"', BLOCKS, 0),
        ("version = ", BLOCKS, 1),
        ("version = 1\n", 0, 0),
    ):
        path.write_text(content)
        world.run()
        assert borrowed(world) == [blocks]
        assert [len(engine.rendered.errors) for engine in world.core.engines] == [num_errors]


def test_it_needs_no_lease(world):
    world.now += 10 * LEASE
    assert borrowed(world) == [BLOCKS] * 2


def test_declaring_a_name_again_replaces_it_and_keeps_its_id(world):
    before = world.rows("prefix")
    world.core.declare(Template("agent", text=(new := f"the new release of {TEXT}")))
    world.run()
    assert (borrowed(world), world.offered(new)) == ([0, 0], len(new.rstrip()) // BLOCK)
    assert world.rows("prefix") == before
