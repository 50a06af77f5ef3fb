"""vLLM's real scheduler under the real detector's decisions, on a simulated clock."""

import pytest

from detector.settings import DetectorSettings
from safekv.bench.harness.simulation import Simulation
from safekv.bench.vllm.stepped import BLOCK_SIZE
from serving_hooks.hook import Hook
from tests.vllm.contract.engine import LAYOUTS

SYSTEM = b"Answer in plain language, and keep it short. " * 4 + b"Be kind to all.\n"
NUM_SHARED = 12


def conversation(tenant, num_turns=1):
    return [*SYSTEM, *f"{tenant[::-1]} asks a question. And then some more. ".encode() * num_turns]


class Fleet:
    def __init__(self, start, monkeypatch, options, num_engines=1):
        self.simulation = None

        def start_hook(name, tokenizer, block_size, settings, reserve, *, lookahead, **fields):
            self.simulation = self.simulation or Simulation(
                DetectorSettings(), block_size, num_engines=0, lookahead=lookahead
            )
            self.simulation.hooks.append(self.simulation.new_hook(reserve, **fields))
            return self.simulation.hooks[-1]

        monkeypatch.setattr(Hook, "start", start_hook)
        self.engines = [start(**options) for _ in range(num_engines)]
        self.settle()

    def settle(self, seconds=0):
        self.simulation.run(seconds)
        for engine in self.engines:
            engine.drain()

    def vote(self, *voters):
        for voter in voters:
            self.engines[0].ask(voter, conversation(voter))
            self.settle()


@pytest.mark.parametrize("options", LAYOUTS)
def test_three_voters_on_one_replica_let_a_default_tenant_borrow_on_both(
    start, monkeypatch, options
):
    fleet = Fleet(start, monkeypatch, options, num_engines=2)
    fleet.vote("voter 1", "voter 2")
    for tenant in "abc":
        assert [engine.ask(tenant, conversation(tenant)) for engine in fleet.engines] == [0, 0]
        fleet.settle()
    fleet.vote("voter 3")
    assert [engine.ask("d", conversation("d")) for engine in fleet.engines] == [NUM_SHARED] * 2
    seeded = fleet.engines[1].hook.counters["seed_tokens"]
    assert NUM_SHARED * BLOCK_SIZE < seeded < (NUM_SHARED + 2) * BLOCK_SIZE, "about one prefill"


def lapse(fleet):
    fleet.simulation.now += 60


def restart(fleet):
    """The new detector knows no votes, so the prefix is not promoted again."""
    fleet.simulation.store = fleet.simulation.open_store()
    fleet.simulation.restart_detector()
    fleet.settle(60)


def demote(fleet):
    fleet.simulation.core.demote_all()
    fleet.settle()


@pytest.mark.parametrize(
    "layers", [["full"], ["full", "sliding"], ["full", "mamba"]], ids=lambda layers: layers[-1]
)
@pytest.mark.parametrize(
    ("events", "is_kept"),
    [([lapse], True), ([restart], True), ([demote], False), ([lapse, demote], False)],
    ids=["lapse", "restart", "demotion", "demotion after a lapse"],
)
def test_a_borrower_keeps_its_cache_through_a_failure_and_not_a_demotion(
    start, monkeypatch, layers, events, is_kept
):
    fleet = Fleet(start, monkeypatch, {"layers": layers})
    fleet.vote("voter 1", "voter 2", "voter 3")
    (engine,) = fleet.engines
    assert engine.ask("a", conversation("a", 3)) == NUM_SHARED
    before = engine.ask("a", conversation("a", 3))
    assert before == (len(conversation("a", 3)) - 1) // BLOCK_SIZE
    for event in events:
        event(fleet)
    assert engine.ask("a", conversation("a", 4)) == (before if is_kept else 0)
    assert engine.ask("newcomer", conversation("newcomer")) == 0
