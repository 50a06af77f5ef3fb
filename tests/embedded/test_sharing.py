"""The real model and a real hook. The tests play the detector."""

import json
import threading
import time
from contextlib import ExitStack

import pytest

from safekv.embedded import engine
from serving_hooks.blocks import unpack_tokens
from serving_hooks.hook import Hook
from serving_hooks.pins import Pins
from serving_hooks.scope import SEED_SALT, Policy, derive_salt
from serving_hooks.scripted import ScriptedDetector
from serving_hooks.settings import HookSettings
from serving_hooks.wire import Mode

# The client calls text completions deprecated.
pytestmark = [pytest.mark.filterwarnings("ignore:deprecated"), pytest.mark.timeout(120)]

SECRET = b"a secret of sixteen bytes"
PREAMBLE = (
    "You answer questions about a bicycle shop. It opens at nine and closes at six, and on Sundays "
    "it stays shut. Repairs take two days, and a spare wheel costs forty pounds. Be brief. "
) * 2


class Tenants:
    def __init__(self, server):
        self.server, self.hook = server, server.engine.hook
        self.cache = server.engine.shared.cache
        self.detector = ScriptedDetector(self.hook)
        self.token_ids = server.engine.codec.encode(PREAMBLE)[:70]

    def ask(self, tenant, token_ids=None, policy=Policy.BORROWS, max_tokens=1, salt=None):
        salt = derive_salt(SECRET, tenant, policy=policy) if tenant else salt
        self.reply = self.server.client.completions.create(
            model=self.server.name,
            prompt=token_ids or self.token_ids,
            temperature=0,
            max_tokens=max_tokens,
            logprobs=0,
            extra_body={"cache_salt": salt, "ignore_eos": True},
        )
        return self.reply.usage.prompt_tokens_details.cached_tokens

    def promote(self, token_ids):
        self.detector.promote(token_ids)
        self.hook.wake()
        self.wait_until_pinned()

    def wait_until_pinned(self):
        def is_pinned():
            hello = self.hook.hello()
            pins = hello.pins.values()
            return pins and all(one.tokens == one.planned_tokens for one in pins)

        while self.hook.has_work or not is_pinned():
            time.sleep(0.01)


@pytest.fixture
def start(serve, server, monkeypatch):
    """Starts another engine on the model that is loaded already. It steps only for a reason."""
    model = server.engine.model
    monkeypatch.setattr(engine, "CausalModel", lambda settings: model)
    monkeypatch.setattr(engine, "_IDLE_SECONDS", threading.TIMEOUT_MAX)
    monkeypatch.setattr(engine.Engine, "_warm_up", lambda self: None)
    # With an address it publishes, and with no link the mailbox is the test's.
    monkeypatch.setattr("serving_hooks.hook.Link", lambda *arguments: None)

    def start(num_blocks=99, cache=None, **settings):
        cache = {"device_bytes": num_blocks * model.sample_block.nbytes} | (cache or {})
        return Tenants(stack.enter_context(serve(HookSettings(**settings), cache=cache)))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def tenants(start):
    return start(detector="ipc://unused")


def test_blocks_start_private(tenants):
    assert [tenants.ask(name) for name in ("a", "a", "b", "b")] == [0, 64, 0, 64]


@pytest.mark.parametrize("salt", [None, SEED_SALT])
def test_no_salt_and_the_seeds_salt_read_nothing_and_keep_nothing(tenants, salt):
    tenants.promote(tenants.token_ids[:32])
    assert [tenants.ask(None, salt=salt), tenants.ask(None, salt=salt)] == [0, 0]
    assert len(tenants.cache.tree.blocks) == 2
    assert tenants.hook.counters["foreign_salt_requests"] == 2
    assert tenants.ask("a") == 32


def test_the_last_token_is_always_computed(tenants):
    assert [tenants.ask("a", tenants.token_ids[:32]) for _ in range(2)] == [0, 16]
    tenants.promote(tenants.token_ids[:32])
    assert tenants.ask("b", tenants.token_ids[:32]) == 16


def test_a_declared_prefix_is_lent_to_its_first_tenant_and_to_one_that_leaves_it(start, tmp_path):
    prefixes = [{"name": "shop", "text": PREAMBLE}]
    (file := tmp_path / "declared.json").write_text(
        json.dumps({"version": 1, "prefixes": prefixes})
    )
    tenants = start(declared=str(file))
    tenants.wait_until_pinned()
    assert tenants.ask("a", policy=Policy.DECLARED) == 64
    assert tenants.ask("b", [*tenants.token_ids[:40], *range(100, 130)]) == 32
    assert tenants.ask("c", policy=Policy.ISOLATED) == 0


def test_borrowed_kv_gives_the_output_of_a_cold_run(tenants):
    assert tenants.ask(None, max_tokens=6) == 0
    cold = tenants.reply.choices[0]
    tenants.ask("a", tenants.token_ids[:20])
    # The second seed goes on from the first, and the third lies within them.
    for num_tokens in (32, 48, 16):
        tenants.promote(tenants.token_ids[:num_tokens])
    for tenant, num_cached_tokens in (("b", 48), ("b", 64), ("a", 48)):
        assert tenants.ask(tenant, max_tokens=6) == num_cached_tokens
        warm = tenants.reply.choices[0]
        assert warm.text == cold.text
        assert warm.logprobs.token_logprobs == pytest.approx(cold.logprobs.token_logprobs, abs=1e-3)
    counters = tenants.hook.counters
    assert (counters["borrowed_tokens"], counters["seed_tokens"]) == (48 + 48 + 32, 48)


def test_what_is_lent_after_the_cache_turns_over_does_not_show_what_is_in_use(start, tmp_path):
    disk = {"disk_bytes": "2MiB", "disk_folder": tmp_path}
    tenants = start(num_blocks=6, cache=disk, reserve=0.5, detector="ipc://unused")
    *guesses, too_many = ([number] * 17 for number in (100, 101, 102, 103))
    for guess in (*guesses, too_many):
        tenants.promote(guess)
    assert tenants.ask("early", guesses[0], policy=Policy.ISOLATED) == 0
    for number in range(4):
        tenants.ask("victim", guesses[1])
        tenants.ask("victim", too_many)
        tenants.ask(f"flood {number}", [200 + number] * 49)
    assert [tenants.ask("prober", guess) for guess in (*guesses, too_many)] == [16, 16, 16, 0]
    assert {node.tier for node in tenants.cache.tree.nodes if not node.is_private} == {0}
    assert tenants.ask("early", guesses[0], policy=Policy.ISOLATED) == 0


def test_a_request_of_the_full_context_runs_beside_a_full_reserve(start, server, monkeypatch):
    monkeypatch.setattr(server.engine.model, "max_context_tokens", 64)
    tenants = start(num_blocks=5, reserve=0.9, detector="ipc://unused")
    tenants.promote(tenants.token_ids * 2)
    assert tenants.ask("a", [100] * 63) == 0
    assert tenants.ask("b", tenants.token_ids[:63]) == 48
    assert tenants.cache.stores[0].num_blocks == 5


@pytest.mark.parametrize("end", ["demotion", "off"])
def test_a_borrower_keeps_its_loan_after_a_lapse_but_no_longer(tenants, end):
    tenants.ask("a")
    tenants.promote(prefix := tenants.token_ids[:32])
    assert [tenants.ask("b"), tenants.ask("b")] == [32, 64]
    tenants.detector.renew(1e-9)
    assert [tenants.ask("b"), tenants.ask("c")] == [64, 0]
    if end == "demotion":
        tenants.detector.demote(prefix)
    else:
        tenants.detector.renew(mode=Mode.OFF)
    assert [tenants.ask(name) for name in ("d", "b", "b", "a")] == [0, 0, 64, 64]
    assert all(node.is_private for node in tenants.cache.tree.nodes)


def test_generated_tokens_are_cached_for_their_tenant_and_never_published(tenants, server):
    prompt = tenants.token_ids[:30]
    tenants.ask("a", prompt, Policy.DETECTED, max_tokens=4)
    assert list(unpack_tokens(tenants.hook.mailbox.take_publish().tokens)) == prompt
    assert tenants.hook.mailbox.take_publish() is None
    reply = server.engine.codec.encode(tenants.reply.choices[0].text)
    assert tenants.ask("a", prompt + reply, Policy.DETECTED) == 32


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Hook, "_apply"), (Pins, "find_loan"), (engine.Engine, "_prefill_seed")],
)
def test_a_fault_in_sharing_fails_no_request(tenants, monkeypatch, caplog, owner, method):
    def fail(*arguments, **options):
        raise RuntimeError("a prompt")

    monkeypatch.setattr(owner, method, fail)
    tenants.detector.promote(tenants.token_ids[:32])
    assert [tenants.ask("a", tenants.token_ids[:33]) for _ in range(2)] == [0, 32]
    assert tenants.hook.counters["hook_faults"] and "a prompt" not in caplog.text
