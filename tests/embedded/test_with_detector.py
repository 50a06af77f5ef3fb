"""The real model and the detector's real scheduler. The voters use another replica."""

import time

import pytest

from detector.settings import DetectorSettings
from safekv.bench.harness.simulation import Simulation
from safekv.embedded.sharing import SharedCache
from safekv.embedded.stores import BlockStore
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.wire import Mode

# The client calls text completions deprecated.
pytestmark = [pytest.mark.filterwarnings("ignore:deprecated"), pytest.mark.timeout(120)]

SECRET = b"a secret of sixteen bytes"
HEAD = b"You answer questions about a bicycle shop. It opens at nine. It closes at six. Be brief. "
OWN = b"Where may I leave my tandem overnight?"


class Fleet(Simulation):
    def __init__(self, server):
        super().__init__(DetectorSettings(guard_chars=0, guard_sentence_chars=0), block_size=16)
        stores = [BlockStore(max_bytes=999, block_bytes=1)]
        self.shared = SharedCache(stores, self.new_hook, reserve=0.2, max_seed_blocks=99)
        self.server, self.hook = server, self.shared.hook
        self.hooks.append(self.hook)
        self.run()

    def ask(self, tenant, text=HEAD + OWN, max_tokens=1):
        reply = self.server.client.completions.create(
            model=self.server.name,
            prompt=list(text),
            temperature=0,
            max_tokens=max_tokens,
            extra_body={"cache_salt": derive_salt(SECRET, tenant), "ignore_eos": True},
        )
        self.text = reply.choices[0].text
        return reply.usage.prompt_tokens_details.cached_tokens

    def vote(self):
        for voter in "xyz":
            salt = derive_salt(SECRET, voter, policy=Policy.DETECTED)
            self.engines[0].serve(salt, list(HEAD + voter.encode() * 40))
        self.run()
        while not self.hook.counters["seed_tokens"]:
            time.sleep(0.05)


@pytest.fixture
def fleet(server, monkeypatch):
    fleet = Fleet(server)
    monkeypatch.setattr(server.engine, "shared", fleet.shared)
    return fleet


def test_an_idle_engine_runs_a_seed_and_lends_it(fleet):
    assert fleet.ask("a", max_tokens=6) == 0
    cold = fleet.text
    fleet.vote()
    assert [fleet.ask("b", max_tokens=6), fleet.text] == [80, cold]
    assert fleet.hook.counters["requests"] == 2


@pytest.mark.parametrize("end", ["demotion", "off"])
def test_a_borrower_keeps_its_tokens_through_an_outage(fleet, end):
    fleet.vote()
    assert fleet.ask("b") == 80
    fleet.now += fleet.settings.lease_seconds
    assert [fleet.ask("b"), fleet.ask("stranger")] == [112, 0]
    fleet.restart_detector()
    fleet.run()
    assert fleet.ask("b") == 112

    if end == "demotion":
        fleet.core.demote_all()
    else:
        fleet.core.switch_mode(Mode.OFF)
    fleet.run(1)
    assert fleet.ask("b") == 0
