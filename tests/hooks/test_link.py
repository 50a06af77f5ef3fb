"""The link over real sockets, with a detector whose every message the test writes."""

import os
import time
from functools import partial

import msgspec
import pytest
import zmq

from configs.state import default_state_dir
from detector.state_lock import Holder
from detector.store import SqliteStore
from safekv.bench.harness.detector import BLOCK_SIZE, MODEL, salt, tokenizer
from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.cli import main
from scheduler.switches import Switches
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens
from serving_hooks.hook import Hook
from serving_hooks.link_security import EngineKey, detector_key
from serving_hooks.scripted import ScriptedDetector
from serving_hooks.settings import HookSettings

TOKENS = list(range(100, 100 + 2 * BLOCK_SIZE + 1))
ALL = 2 * BLOCK_SIZE


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Script:
    def __init__(self, context, link_secret=None):
        self.socket = context.socket(zmq.ROUTER)
        if link_secret:
            self.socket.curve_secretkey, self.socket.curve_server = detector_key(link_secret), True
        self.address = f"tcp://127.0.0.1:{self.socket.bind_to_random_port('tcp://127.0.0.1')}"
        self.engines, self.num_tenants = [], 0

    def start_engine(self, link_key=None):
        settings = HookSettings(detector=self.address, link_key=link_key, heartbeat_seconds=0.05)
        self.engine = ModellessEngine(
            partial(Hook.start, MODEL, tokenizer(), BLOCK_SIZE, settings), 10_000
        )
        self.engines.append(self.engine)
        self.engine.serve(salt("owner"), TOKENS)

    def await_hello(self):
        mailbox = self.engine.hook.mailbox
        while self.socket.poll(30_000):
            self.peer, frame = self.socket.recv_multipart()
            self.hello = wire.REPORTS.decode(frame)
            if isinstance(self.hello, wire.Hello) and (self.hello.boot, self.hello.epoch) == (
                mailbox.boot,
                mailbox.epoch,
            ):
                return
        raise TimeoutError

    def order(self, kind, sequence, *fields):
        return kind(self.hello.boot, self.hello.epoch, "stream", sequence, *fields)

    def promote(self, sequence):
        shared = wire.Shared(b"id", False, pack_tokens(TOKENS))
        return self.order(wire.Share, sequence, wire.Listing([shared]))

    def demote(self, sequence):
        return self.order(wire.Share, sequence, wire.Listing([], revision="demoted"))

    def renew(self, sequence, seconds=600):
        return self.order(wire.Renew, sequence, self.hello.sent_at, seconds)

    def send(self, *orders):
        """Returns once the engine has read them, which the garbage that follows them shows."""
        counters = self.engine.hook.counters
        before = counters["garbage_frames"]
        for frame in [*map(wire.encode, orders), b"garbage"]:
            self.socket.send_multipart([self.peer, frame])
        eventually(lambda: counters["garbage_frames"] > before)

    def stranger_gets(self):
        assert self.engine.cached_tokens(salt("owner"), TOKENS) == ALL
        self.num_tenants += 1
        return self.engine.cached_tokens(salt(str(self.num_tenants)), TOKENS)


@pytest.fixture
def new_script():
    context, scripts = zmq.Context(), []
    yield lambda *secret: scripts.append(Script(context, *secret)) or scripts[-1]
    for script in scripts:
        for engine in script.engines:
            engine.hook.close()
    context.destroy(linger=0)


@pytest.fixture
def script(new_script):
    script = new_script()
    script.start_engine()
    script.await_hello()
    script.send(script.promote(0), script.renew(1))
    assert script.stranger_gets() == ALL
    return script


def test_with_a_demote_lost_the_next_renewal_ends_sharing(script):
    script.send(script.renew(3))
    assert script.stranger_gets() == 0


def test_with_all_word_lost_sharing_ends_with_the_lease(script):
    script.send(script.renew(2, seconds=0.5))
    time.sleep(0.5)
    assert script.stranger_gets() == 0
    script.send(script.renew(3, seconds=0.5))
    assert script.stranger_gets() == 0, "a lease counts from the hello, so a late one buys nothing"


def test_a_promote_that_comes_after_a_newer_demote_does_nothing(script):
    script.send(script.demote(2), script.promote(0), script.renew(3))
    assert script.stranger_gets() == 0
    script.send(script.promote(4))
    assert script.stranger_gets() == ALL


def test_a_promote_that_a_demote_overtook_does_nothing(script):
    script.send(
        script.demote(3),
        script.promote(2),
        script.promote(0),
        script.renew(1),
    )
    assert script.stranger_gets() == 0
    script.await_hello()
    script.send(script.promote(0), script.renew(1))
    assert script.stranger_gets() == ALL


def test_a_promote_from_before_the_engine_restarted_does_nothing(script):
    stale = [script.promote(0), script.renew(1)]
    script.start_engine()
    script.await_hello()
    script.send(*stale)
    assert script.stranger_gets() == 0
    script.send(script.promote(0), script.renew(1))
    assert script.stranger_gets() == ALL


@pytest.mark.parametrize("posers_secret", [None, "a guess at the secret"])
def test_one_who_poses_as_the_detector_reads_nothing(new_script, posers_secret):
    key = EngineKey.derive("the operator's secret").export()
    poser, real = new_script(posers_secret), new_script("the operator's secret")
    for script in (poser, real):
        script.start_engine(key)
    real.await_hello()
    assert not poser.socket.poll(1000)
    assert poser.stranger_gets() == 0


def test_with_no_detector_the_queue_stays_bounded(new_script):
    settings = HookSettings(detector="ipc://@safekv-nobody-listens", max_queue_bytes=2**20)
    engine = ModellessEngine(partial(Hook.start, MODEL, tokenizer(), BLOCK_SIZE, settings), 10_000)
    new_script().engines.append(engine)
    for _ in range(200):
        cached = engine.cached_tokens(salt("a"), list(range(2001)))
    assert cached == 2000
    assert engine.hook.counters["dropped_prompts"] == 200 - 2**20 // (4 * 2001 + 512)


def test_a_lease_covers_only_a_listing_of_its_own_epoch(script):
    script.send(script.renew(3))
    script.await_hello()
    script.send(script.renew(0))
    assert script.stranger_gets() == 0


def test_with_no_detector_running_the_kill_switch_still_ends_a_declaration(capsys):
    folder, link = default_state_dir(), f"ipc://@safekv-test-{os.getpid()}"
    store = SqliteStore(folder)
    holder = Holder(link, "http://127.0.0.1:1", "", os.getpid(), 0)
    (folder / "detector.json").write_bytes(msgspec.json.encode(holder))
    settings = HookSettings(detector=link, engine_name="first", heartbeat_seconds=0.05)
    engine = ModellessEngine(partial(Hook.start, MODEL, tokenizer(), BLOCK_SIZE, settings), 1000)
    try:
        ScriptedDetector(engine.hook).promote(TOKENS, is_declared=True)
        assert engine.cached_tokens(salt("a"), TOKENS) == ALL
        assert main(["mode", "off"]) == 0
        assert engine.cached_tokens(salt("a"), TOKENS) == 0
    finally:
        engine.hook.close()
    assert "Engines told: first." in capsys.readouterr().out
    assert Switches(store).mode(wire.Mode.LIVE) is wire.Mode.OFF
