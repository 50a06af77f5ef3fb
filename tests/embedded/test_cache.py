"""The radix tree against a plain model of it: a set of keys."""

from collections import Counter
from itertools import takewhile

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from safekv.embedded import eviction
from safekv.embedded.cache import PrefixCache
from safekv.embedded.stores import BlockStore
from safekv.embedded.tree import Creator

BLOCK_BYTES = 10


def creator(tenant):
    return Creator(tenant.encode(), tenant)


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
        self.lent, self.now = set(), 0.0
        self.stores = [WatchedStore(budget) for budget in budgets]
        self.cache = PrefixCache(
            self.stores, lambda digest, key: key in self.lent, clock=lambda: self.now
        )

    def finish(self, path, tenant, text):
        keys = keys_of(tenant, text)
        self.cache.extend(path, keys, [key[1] for key in keys], keys.__getitem__)

    def ask(self, tenant, text, lender=None, num_lent=0):
        keys = keys_of(lender, text)[:num_lent] + keys_of(tenant, text)[num_lent:]
        path = self.cache.acquire(creator(tenant), keys)
        num_hits = len(path.blocks)
        self.finish(path, tenant, text)
        self.cache.release(path)
        return num_hits

    def held(self, tenant):
        return sum(key[0] == tenant for key in self.cache.tree.blocks)

    def runs(self):
        nodes = self.cache.tree.nodes
        return {(n.creator.account, n.start, n.end, n.is_private) for n in nodes}


tenants = st.sampled_from("ABC")
texts = st.builds(str.__add__, st.sampled_from(["", "xx", "xxxx"]), st.text("xy", max_size=4))


class Machine(RuleBasedStateMachine):
    @initialize(budgets=st.lists(st.integers(0, 14), min_size=1, max_size=3))
    def start(self, budgets):
        self.rig = Rig(*budgets)
        self.cache, self.stores = self.rig.cache, self.rig.stores
        self.resident, self.running, self.sent = set(), [], []

    @rule(tenant=tenants, text=texts, lenders=st.lists(tenants, max_size=8), at_once=st.booleans())
    def request(self, tenant, text, lenders, at_once):
        """It asks for any mix of copies, as one that was borrowed stays readable after a lapse."""
        keys = keys_of(tenant, text)
        for position, lender in enumerate(lenders[: len(keys)]):
            if (lender, keys[position][1]) in self.resident:
                keys[position] = (lender, keys[position][1])
        self.begin(tenant, text, keys, at_once)

    @precondition(lambda self: self.sent)
    @rule(data=st.data(), tenant=tenants, tail=texts, at_once=st.booleans())
    def request_as_the_hook_would(self, data, tenant, tail, at_once):
        lender, text = data.draw(st.sampled_from(self.sent))
        text = (text + tail)[:8]
        pairs = list(zip(keys_of(tenant, text), keys_of(lender, text), strict=True))
        on_offer = self.resident & self.rig.lent
        if tenant != lender:
            self.cache.note_duplicates(dict(takewhile(lambda pair: pair[1] in on_offer, pairs)))
        keys = [
            lent if own not in self.resident and lent in on_offer else own for own, lent in pairs
        ]
        self.begin(tenant, text, keys, at_once)

    def begin(self, tenant, text, keys, at_once):
        damaged = set(self.stores[-1].damaged)
        expected = list(takewhile((self.resident - damaged).__contains__, keys))
        path = self.cache.acquire(creator(tenant), keys)
        assert [block.kv for block in path.blocks] == expected
        self.note_losses(are_allowed=bool(damaged & set(keys)))
        self.running.append((path, tenant, text))
        self.sent.append((tenant, text))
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

        num_before = len(self.resident)
        was_full = any(store.num_blocks > store.max_blocks for store in self.stores)
        self.cache.release(path)
        lost = self.note_losses(are_allowed=was_full)
        in_use = {block.kv for other, _, _ in self.running for block in other.blocks}
        device, *others = self.stores
        assert all(store.num_blocks <= store.max_blocks for store in others)
        if not in_use:
            assert device.num_blocks <= device.max_blocks
        # Progressive: with no duplicate to reclaim, not one block more than needed goes.
        if not others and not in_use and not {k[1] for k in lost} & {k[1] for k in self.rig.lent}:
            assert len(self.resident) == min(num_before, device.max_blocks)

    def note_losses(self, are_allowed):
        lost = self.resident - self.cache.tree.blocks.keys()
        assert are_allowed or not lost
        self.resident -= lost
        return lost

    @precondition(lambda self: self.sent)
    @rule(data=st.data(), length=st.integers(1, 8))
    def promote(self, data, length):
        self.rig.lent.update(keys_of(*data.draw(st.sampled_from(self.sent)))[:length])

    @precondition(lambda self: self.rig.lent)
    @rule(data=st.data())
    def demote(self, data):
        self.rig.lent.remove(data.draw(st.sampled_from(sorted(self.rig.lent))))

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
        readers = Counter(block.kv for path, _, _ in self.running for block in path.blocks)
        assert readers.keys() <= self.stores[0].keys
        for key, block in self.cache.tree.blocks.items():
            assert block.node.num_readers == readers[key]

    @invariant()
    def it_is_one_tree(self):
        tree = self.cache.tree
        for node in tree.nodes:
            parent, text = node.parent, node.keys[-1][1]
            assert node.keys == keys_of(node.creator.account, text)[node.start :]
            assert [tree.blocks[key] for key in node.keys] == node.blocks
            assert all(block.node is node for block in node.blocks)
            assert node in parent.children and node.children <= tree.nodes.keys()
            assert parent.end == node.start and parent.tier <= node.tier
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


def test_a_run_splits_on_a_partial_promotion():
    rig = Rig(99)
    rig.ask("A", "abcde")
    rig.lent.update(keys_of("A", "ab"))
    assert rig.ask("B", "abcde", "A", 2) == 2
    assert rig.runs() == {("A", 0, 2, False), ("A", 2, 5, True), ("B", 2, 5, True)}


def test_eviction_shortens_a_run_from_its_end():
    rig = Rig(10)
    rig.ask("A", "abcdefgh")
    rig.ask("A", "XYZW")
    assert rig.ask("A", "abcdefgh") == 6


def test_shareable_outlasts_reused_which_outlasts_unread():
    rig = Rig(30)
    rig.now = float("-inf")  # Nobody has a reserve.
    rig.ask("A", "s")
    rig.lent.update(keys_of("A", "s"))
    for request in (("B", "s", "A", 1), ("A", "r"), ("A", "r"), ("A", "u")):
        rig.ask(*request)
    gone_after = {}
    for number in range(200):
        rig.ask("C", chr(0x100 + number))
        for text in "sru":
            if ("A", text) not in rig.cache.tree.blocks:
                gone_after.setdefault(text, number)
    assert list(gone_after) == ["u", "r", "s"]


def test_a_copy_that_nobody_borrowed_lasts_no_longer_for_being_promoted():
    def survivors(is_promoted):
        rig = Rig(8)
        rig.ask("A", "guess")
        rig.lent.update(keys_of("A", "guess") if is_promoted else ())
        for letter in "0123456789":
            rig.ask("A", letter)
            yield set(rig.cache.tree.blocks)

    assert list(survivors(True)) == list(survivors(False))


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


def test_a_duplicate_goes_first_and_its_tail_stays():
    rig = Rig(12)
    rig.ask("C", "old")
    rig.ask("A", "abcd")
    rig.ask("B", "abcdX")
    rig.lent.update(keys_of("A", "abcd"))
    rig.cache.note_duplicates(dict(zip(keys_of("B", "abcd"), keys_of("A", "abcd"), strict=True)))
    rig.ask("C", "new")
    assert [rig.held(tenant) for tenant in "ABC"] == [4, 1, 6]
    assert rig.ask("B", "abcdX", "A", 4) == 5


def test_a_duplicate_stays_if_the_lent_copy_is_in_a_slower_tier():
    rig = Rig(4, 99)
    rig.now = float("-inf")  # Nobody has a reserve.
    rig.ask("A", "abc")
    rig.ask("B", "abcX")
    rig.lent.update(keys_of("A", "abc"))
    rig.cache.note_duplicates(dict(zip(keys_of("B", "abc"), keys_of("A", "abc"), strict=True)))
    rig.ask("C", "n")
    assert rig.stores[1].keys >= set(keys_of("A", "abc"))
    assert rig.held("B") == 4
