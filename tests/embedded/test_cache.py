"""The radix tree against a plain model of it: a set of keys."""

from collections import Counter
from itertools import takewhile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from safekv.embedded import eviction
from safekv.embedded.cache import PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import SEEDS, Creator

BLOCK_BYTES = 10


def creator(tenant):
    """The tenant `S` is SafeKV itself."""
    return SEEDS if tenant == "S" else Creator(tenant.encode(), tenant)


def keys_of(tenant, text):
    """A block is one letter, its digest is the text up to it, and its key adds the tenant."""
    return [(tenant, text[:end]) for end in range(1, len(text) + 1)]


class WatchedStore(BlockStore):
    """Knows what it holds, so a leak or a second free shows. KV is its block's key."""

    def __init__(self, max_blocks):
        super().__init__(max_blocks * BLOCK_BYTES + 3, BLOCK_BYTES)
        self.keys, self.damaged, self.is_broken = set(), set(), False

    def put(self, kv):
        if self.is_broken:
            raise OSError("full")
        assert kv not in self.keys
        self.keys.add(kv)
        return super().put(kv)

    def get(self, handle):
        assert handle in self.keys
        if handle in self.damaged:
            raise OSError("damaged")
        return handle

    def discard(self, handle):
        self.keys.remove(handle)
        self.damaged.discard(handle)
        super().discard(handle)


class Rig:
    def __init__(self, *budgets):
        self.now = 0.0
        self.stores = [WatchedStore(budget) for budget in budgets]
        self.cache = PrefixCache(self.stores, clock=lambda: self.now)

    def finish(self, path, tenant, text):
        keys = keys_of(tenant, text)
        self.cache.extend(path, keys, keys.__getitem__)

    def pin(self, text):
        path = self.cache.acquire(SEEDS, keys_of("S", text))
        self.finish(path, "S", text)
        return path

    def keys(self, tenant, text, num_lent):
        """Each block its own if it has one, and else a seed's."""
        own, lent = keys_of(tenant, text), keys_of("S", text)[:num_lent]
        mixed = [a if a in self.cache.tree.blocks else b for a, b in zip(own, lent, strict=False)]
        return mixed + own[len(lent) :]

    def ask(self, tenant, text, num_lent=0):
        path = self.cache.acquire(creator(tenant), self.keys(tenant, text, num_lent))
        num_hits = len(path.blocks)
        self.finish(path, tenant, text)
        self.cache.release(path)
        return num_hits

    def held(self, tenant):
        return sum(key[0] == tenant for key in self.cache.tree.blocks)

    def runs(self):
        nodes = self.cache.tree.nodes
        return {(n.keys[0][0], n.start, n.end, n.is_private) for n in nodes}


tenants = st.sampled_from("ABC")
texts = st.builds(str.__add__, st.sampled_from(["", "xx", "xxxx"]), st.text("xy", max_size=4))


class Machine(RuleBasedStateMachine):
    @initialize(budgets=st.lists(st.integers(0, 14), min_size=1, max_size=3))
    def start(self, budgets):
        self.rig = Rig(*budgets)
        self.cache, self.stores = self.rig.cache, self.rig.stores
        self.resident, self.running, self.pins = set(), [], []

    @rule(tenant=tenants, text=texts, num_lent=st.integers(0, 8), at_once=st.booleans())
    def request(self, tenant, text, num_lent, at_once):
        keys = self.rig.keys(tenant, text, num_lent)
        damaged = set(self.stores[-1].damaged)
        expected = list(takewhile((self.resident - damaged).__contains__, keys))
        path = self.cache.acquire(creator(tenant), keys)
        assert [block.kv for block in path.blocks] == expected
        self.note_losses(are_allowed=bool(damaged & set(keys)))
        self.running.append((path, tenant, text))
        if at_once:
            self.end(-1, is_aborted=False)

    @precondition(lambda self: self.running)
    @rule(number=st.integers(0, 9), is_aborted=st.booleans())
    def end(self, number, is_aborted):
        path, tenant, text = self.running.pop(number % len(self.running))
        if not is_aborted:
            new, has_damage = (
                keys_of(tenant, text)[len(path.blocks) :],
                bool(self.stores[-1].damaged),
            )
            self.rig.finish(path, tenant, text)
            assert [block.kv for block in path.blocks[len(text) - len(new) :]] == new
            self.resident |= set(new)
            self.note_losses(are_allowed=has_damage)

        self.release(path)

    def release(self, path):
        self.resident -= {b.kv for b in path.blocks if b.kv[0] == "S"} - self.readers().keys()
        num_before = len(self.resident)
        was_full = any(store.num_blocks > store.max_blocks for store in self.stores)
        self.cache.release(path)
        self.note_losses(are_allowed=was_full)
        device, *others = self.stores
        assert all(store.num_blocks <= store.max_blocks for store in others)
        if not self.running:
            limit = max(device.max_blocks, len(self.readers()))
            assert device.num_blocks <= limit
            # Progressive: not one block more than needed goes.
            assert others or len(self.resident) == min(num_before, limit)

    def readers(self):
        paths = [*self.pins, *(path for path, _, _ in self.running)]
        return Counter(block.kv for path in paths for block in path.blocks)

    def note_losses(self, are_allowed):
        lost = self.resident - self.cache.tree.blocks.keys()
        assert are_allowed or not lost
        self.resident -= lost

    @rule(text=texts)
    def pin(self, text):
        self.pins.append(self.rig.pin(text))
        self.resident |= set(keys_of("S", text))

    @precondition(lambda self: self.pins)
    @rule(number=st.integers(0, 9))
    def unpin(self, number):
        self.release(self.pins.pop(number % len(self.pins)))

    @precondition(lambda self: len(self.stores) > 1 and self.stores[-1].keys)
    @rule(data=st.data(), is_broken=st.booleans())
    def damage_the_disk(self, data, is_broken):
        disk = self.stores[-1]
        disk.damaged.add(data.draw(st.sampled_from(sorted(disk.keys))))
        disk.is_broken = is_broken

    @rule()
    def wait(self):
        self.rig.now += eviction.ACTIVE_SECONDS

    @invariant()
    def bytes_are_exact(self):
        assert sorted(key for store in self.stores for key in store.keys) == sorted(self.resident)
        for tier, store in enumerate(self.stores):
            nodes = [node for node in self.cache.tree.nodes if node.tier == tier]
            assert store.keys == {key for node in nodes for key in node.keys}
            assert store.num_bytes == len(store.keys) * BLOCK_BYTES

    @invariant()
    def what_is_in_use_stays_on_the_device(self):
        readers = self.readers()
        assert readers.keys() <= self.stores[0].keys
        for key, block in self.cache.tree.blocks.items():
            assert block.node.num_readers == readers[key]
            assert block.node.is_private or readers[key]

    @invariant()
    def it_is_one_tree(self):
        tree = self.cache.tree
        for node in tree.nodes:
            parent, text = node.parent, node.keys[-1][1]
            assert node.keys == keys_of(node.keys[0][0], text)[node.start :]
            assert node.creator == creator(node.keys[0][0])
            assert [tree.blocks[key] for key in node.keys] == node.blocks
            assert all(block.node is node for block in node.blocks)
            assert node in parent.children and node.children <= tree.nodes.keys()
            assert (parent is tree.root or parent.end == node.start) and parent.tier <= node.tier
            assert parent is tree.root or text.startswith(parent.keys[-1][1])


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=300, stateful_step_count=40)


def test_private_copies_of_one_text_never_meet():
    rig = Rig(99)
    assert [rig.ask("A", "abc"), rig.ask("B", "abc"), rig.ask("A", "abc")] == [0, 0, 3]
    assert rig.runs() == {("A", 0, 3, True), ("B", 0, 3, True)}


def test_a_growing_conversation_stays_one_run():
    rig = Rig(99)
    assert [rig.ask("A", "abcdef"[:length]) for length in (2, 4, 6)] == [0, 2, 4]
    assert rig.runs() == {("A", 0, 6, True)}


def test_a_run_splits_on_a_branch_and_joins_when_it_has_gone():
    rig = Rig(6)
    rig.ask("A", "abcd")
    assert rig.ask("A", "abXY") == 2
    assert sorted((n.start, n.end) for n in rig.cache.tree.nodes) == [(0, 2), (2, 4), (2, 4)]
    rig.ask("A", "abXYZW")
    assert rig.ask("A", "abXYZW") == 6
    assert rig.runs() == {("A", 0, 6, True)}


def test_a_tail_outlasts_the_seed_before_it_and_joins_a_head_of_its_own():
    rig = Rig(99)
    pin = rig.pin("ab")
    assert rig.ask("B", "abcde", num_lent=2) == 2
    assert rig.runs() == {("S", 0, 2, False), ("B", 2, 5, True)}
    rig.cache.release(pin)
    assert rig.runs() == {("B", 2, 5, True)}
    assert [rig.ask("B", "abcde", num_lent=2), rig.ask("B", "abcde")] == [0, 5]
    assert rig.runs() == {("B", 0, 5, True)}


def test_eviction_shortens_a_run_from_its_end():
    rig = Rig(10)
    rig.ask("A", "abcdefgh")
    rig.ask("A", "XYZW")
    assert rig.ask("A", "abcdefgh") == 6


def test_a_run_that_was_read_again_outlasts_a_newer_one_that_was_not():
    rig = Rig(30)
    rig.now = float("-inf")  # Nobody has a reserve.
    for text in "rru":
        rig.ask("A", text)
    gone_after = {}
    for number in range(200):
        rig.ask("C", chr(0x100 + number))
        for text in "ru":
            if ("A", text) not in rig.cache.tree.blocks:
                gone_after.setdefault(text, number)
    assert list(gone_after) == ["u", "r"]


def test_a_flood_leaves_other_accounts_their_reserve_while_they_are_active():
    rig = Rig(60)

    def flood(first):
        for number in range(first, first + 200):
            rig.ask("F", chr(number) * 20)

    rig.ask("A", "a" * 8)
    rig.ask("B", "b" * 30)
    flood(0x100)
    assert [rig.held("A"), rig.held("B"), rig.held("F")] == [8, 10, 42]
    rig.now += eviction.ACTIVE_SECONDS
    assert rig.ask("A", "a" * 8) == 8
    flood(0x200)
    assert [rig.held("A"), rig.held("B")] == [8, 0]
