"""The real model and a real hook. The tests play the detector."""

import itertools
import time

import pytest

from safekv.embedded.sharing import SharedCache
from safekv.embedded.stores import BlockStore
from serving_hooks.blocks import unpack_tokens
from serving_hooks.hook import Hook
from serving_hooks.scope import Policy, derive_salt, pseudonym
from serving_hooks.settings import HookSettings
from serving_hooks.wire import Copy, Demote, Grant, Promote, Renew

# The client calls text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

SECRET = b"a secret of sixteen bytes"
PREAMBLE = (
    "You answer questions about a bicycle shop. It opens at nine and closes at six, and on Sundays "
    "it stays shut. Repairs take two days, and a spare wheel costs forty pounds. Be brief. "
)
_tests = itertools.count()


class Tenants:
    def __init__(self, server):
        self.server = server
        # It has an address, so it publishes, and no link, so the mailbox is the test's.
        self.hook = Hook(server.engine.hook.model, HookSettings(detector="ipc://unused"))
        self.token_ids = server.engine.codec.encode(f"Shop {next(_tests)}. {PREAMBLE * 2}")[:70]
        self._sequence = itertools.count()

    def ask(self, tenant, token_ids=None, policy=Policy.DETECTED, max_tokens=1):
        salt = tenant and derive_salt(SECRET, tenant, policy=policy)
        self.reply = self.server.client.completions.create(
            model=self.server.name,
            prompt=token_ids or self.token_ids,
            temperature=0,
            max_tokens=max_tokens,
            logprobs=0,
            extra_body={"cache_salt": salt, "ignore_eos": True},
        )
        return self.reply.usage.prompt_tokens_details.cached_tokens

    def order(self, kind, *fields):
        mailbox = self.hook.mailbox
        assert mailbox.deliver(kind(mailbox.boot, 0, "test", next(self._sequence), *fields), 1)

    def promote(self, num_blocks, barred=frozenset()):
        """Lend the start of the oldest prompt not yet taken."""
        publish = self.hook.mailbox.take_publish()
        digests = list(self.hook.model.digests("", publish.tokens))[:num_blocks]
        copy = Copy(publish.account, publish.keys[:num_blocks])
        self.order(Promote, [Grant(digests, [copy], barred)])
        self.order(Renew, time.monotonic(), 3600)
        return digests

    def lapse(self):
        self.order(Renew, time.monotonic(), 0)


@pytest.fixture
def tenants(server, monkeypatch):
    tenants = Tenants(server)
    shared = SharedCache(tenants.hook, [BlockStore(max_bytes=999, block_bytes=1)])
    monkeypatch.setattr(server.engine, "shared", shared)
    return tenants


def test_blocks_start_private(tenants):
    assert [tenants.ask(name) for name in ("a", "a", "b", "b")] == [0, 64, 0, 64]


def test_no_salt_is_private_to_itself_and_keeps_nothing(tenants, server):
    num_blocks = len(server.engine.shared.cache.tree.blocks)
    assert [tenants.ask(None), tenants.ask(None)] == [0, 0]
    assert len(server.engine.shared.cache.tree.blocks) == num_blocks
    assert tenants.hook.mailbox.take_publish() is None


def test_the_last_token_is_always_computed(tenants):
    assert [tenants.ask("a", tenants.token_ids[:32]) for _ in range(2)] == [0, 16]


def test_borrowed_kv_gives_the_same_greedy_output(tenants):
    tenants.ask("a", tenants.token_ids[:50])
    assert tenants.ask(None, max_tokens=12) == 0
    cold = tenants.reply.choices[0]
    tenants.promote(3)
    for num_cached_tokens in (48, 64):
        assert tenants.ask("b", max_tokens=12) == num_cached_tokens
        warm = tenants.reply.choices[0]
        assert warm.text == cold.text
        assert warm.logprobs.token_logprobs == pytest.approx(cold.logprobs.token_logprobs, abs=1e-3)
    assert tenants.hook.counters["borrowed_tokens"] == 96


def test_from_private_to_promoted_to_demoted(tenants):
    tenants.ask("a")
    digests = tenants.promote(2)
    assert [tenants.ask("b"), tenants.ask("b")] == [32, 64]
    assert tenants.ask("c", policy=Policy.ISOLATED) == 0
    tenants.order(Demote, digests)
    assert [tenants.ask(name) for name in ("d", "b", "b", "a")] == [0, 0, 64, 64]


def test_sharing_ends_with_the_lease(tenants):
    tenants.ask("a")
    tenants.promote(4)
    assert tenants.ask("b") == 64
    tenants.lapse()
    assert [tenants.ask("c"), tenants.ask("a")] == [0, 64]


def test_generated_tokens_are_cached_for_their_tenant_and_never_published(tenants, server):
    prompt = tenants.token_ids[:30]
    tenants.ask("a", prompt, max_tokens=4)
    publish = tenants.hook.mailbox.take_publish()
    assert (list(unpack_tokens(publish.tokens)), len(publish.keys)) == (prompt, 1)
    assert tenants.hook.mailbox.take_publish() is None
    assert (
        tenants.ask("a", prompt + server.engine.codec.encode(tenants.reply.choices[0].text)) == 32
    )


@pytest.mark.parametrize("method", ["step", "look_up", "record", "is_lent"])
def test_a_fault_in_the_hook_fails_no_request(tenants, monkeypatch, caplog, method):
    def fail(*arguments):
        raise RuntimeError("a prompt")

    tenants.ask("a")
    monkeypatch.setattr(tenants.hook, method, fail)
    tenants.promote(2)
    assert tenants.ask("b") == (32 if method in ("record", "is_lent") else 0)
    assert tenants.ask("a") == 64
    assert tenants.hook.counters["hook_faults"] and "a prompt" not in caplog.text


@pytest.mark.parametrize("may_borrow", [True, False])
def test_a_duplicate_is_reclaimed_only_if_its_owner_may_borrow(tenants, monkeypatch, may_borrow):
    shared = SharedCache(tenants.hook, [BlockStore(max_bytes=9, block_bytes=1)])
    monkeypatch.setattr(tenants.server.engine, "shared", shared)
    assert [tenants.ask("a"), tenants.ask("b")] == [0, 0]
    tenants.promote(3, barred=frozenset() if may_borrow else frozenset({pseudonym(SECRET, "b")}))
    assert tenants.ask("b") == 64
    tenants.ask("c", tenants.token_ids[1:34])
    assert len(shared.cache.tree.blocks) == (7 if may_borrow else 9)
    assert tenants.hook.counters["borrowed_tokens"] == (48 if may_borrow else 0)
    tenants.lapse()
    assert tenants.ask("b") == 64
