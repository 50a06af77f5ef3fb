"""One real detector: who may talk to it, and reloading its rules while it serves."""

import asyncio
import json
import random
from itertools import product

import msgspec
import pytest
import pytest_asyncio
import zmq
import zmq.asyncio

from safekv.bench.harness.detector import BLOCK_SIZE, chat, running_rig, salt, tokenizer
from safekv.demo import settled
from safekv.errors import UserError
from serving_hooks import wire
from serving_hooks.link_security import EngineKey
from tests.cluster.traffic import PATIENCE_SECONDS, Traffic, eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

LINK_SECRET = "the operator's link secret"


class ConfigMap:
    """Swaps its files as Kubernetes does: through one symlink."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0
        self.path = folder / "rules.yaml"
        self.path.symlink_to("..data/rules.yaml")
        self.forbid("unheard")

    def forbid(self, pattern):
        self.count += 1
        (version := self.folder / f"..{self.count}").mkdir()
        (version / "rules.yaml").write_text(
            f"version: 1\nrules:\n  - id: own\n    pattern: '{pattern}'\n"
        )
        (self.folder / "..next").symlink_to(version.name)
        (self.folder / "..next").replace(self.folder / "..data")


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    return ConfigMap(tmp_path_factory.mktemp("rules"))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def rig(rules, tmp_path_factory):
    audit = {"folder": tmp_path_factory.mktemp("audit"), "key": "the operator's audit key"}
    settings = {"tier1": {"files": [rules.path]}, "ray": {"tier1_replicas": 2}, "audit": audit}
    async with running_rig(link_secret=LINK_SECRET, **settings) as rig:
        await rig.add_engine()
        yield rig


@pytest.fixture(scope="module")
def traffic(rig):
    return Traffic(rig.engines)


def dial(context, rig, secret, detector_public):
    peer = context.socket(zmq.DEALER)
    peer.linger = 0
    if secret:
        peer.curve_secretkey, peer.curve_publickey = secret, zmq.curve_public(secret)
        peer.curve_serverkey = detector_public
    peer.connect(rig.addresses.link)
    return peer


async def test_a_peer_without_the_key_reads_nothing_and_is_not_heard(rig):
    key, other = EngineKey.derive(LINK_SECRET), EngineKey.derive("another secret")
    model = rig.engines[0].hook.model
    peers = {
        "no key": (None, None),
        "another secret": (other.secret, other.detector_public),
        "the detector's public key alone": (other.secret, key.detector_public),
        "the key": (key.secret, key.detector_public),
    }
    with zmq.asyncio.Context() as context:
        sockets = {name: dial(context, rig, *keys) for name, keys in peers.items()}
        for name, peer in sockets.items():
            if await peer.poll(0, zmq.POLLOUT):
                await peer.send(wire.encode(wire.Hello(name, 0, 1, name, model, 0, {})))
        assert await sockets["the key"].poll(60_000)
        status = await rig.admin.until(lambda s: s["events"].get("refused_peers"), PATIENCE_SECONDS)
        assert [name for name, peer in sockets.items() if await peer.poll(200)] == ["the key"]
        for peer in sockets.values():
            peer.close()
    assert {engine["name"] for engine in status["engines"]} == {"engine-1", "the key"}


async def test_garbage_is_counted_and_dropped(rig, traffic):
    key, draw = EngineKey.derive(LINK_SECRET), random.Random(0)
    garbage = [[draw.randbytes(size)] for size in range(200)] + [[b"two", b"frames"]]
    with (
        zmq.asyncio.Context() as context,
        dial(context, rig, key.secret, key.detector_public) as peer,
    ):
        for frames in garbage:
            await peer.send_multipart(frames)
        await rig.admin.until(lambda s: s["events"].get("garbage_frames") == 201, PATIENCE_SECONDS)
    await traffic.until_shared()


async def test_a_hook_of_the_last_release_is_told_why_it_serves_isolated(rig):
    key = EngineKey.derive(LINK_SECRET)
    with (
        zmq.asyncio.Context() as context,
        dial(context, rig, key.secret, key.detector_public) as peer,
    ):
        await peer.send(msgspec.msgpack.encode([1, {"type": "hello"}]))
        assert await peer.poll(60_000)
        assert msgspec.msgpack.decode(await peer.recv())[0] == wire.VERSION
    assert (await rig.admin.get("status"))["events"]["outdated_frames"] == 1


@pytest.mark.parametrize("alignment", range(BLOCK_SIZE))
async def test_half_a_card_number_cannot_be_confirmed(rig, traffic, alignment):
    """Probers get the half promoted by their own votes, and then ask whether the victim sent it."""
    engine, seen = rig.engines[0], []

    def tokens(trial, rest):
        template = f"This is the {trial} form.{' So' * alignment} you may charge the order to card "
        return tokenizer().encode(
            f"{template}{rest} and then do what is left to be done, as it is all in order."
        )

    for trial, card in (("first", "4111 1111 1111 1111"), ("second", "5555 5555 5555 4444")):
        victims, guess = tokens(trial, card), tokens(trial, "4111 1111")
        for victim in ("victim", "second victim"):
            engine.serve(salt(victim), victims)
        seen.append([])
        for prober in "pqrs":
            await settled(rig.admin, pause_seconds=0.1)
            hits = engine.serve(salt(f"{prober}{alignment}"), guess)
            seen[-1].append(len(hits))
            # No block that touches the card comes from the victim.
            first_digit = len(tokenizer().encode(tokenizer().decode(victims).partition(card)[0]))
            assert not set(hits) & set(
                engine.keys(salt("victim"), victims)[first_digit // BLOCK_SIZE :]
            )
        assert len(engine.serve(salt("victim"), victims)) == (len(victims) - 1) // BLOCK_SIZE
    assert seen[0] == seen[1]


async def test_a_new_keyword_ends_the_sharing_of_what_holds_it(rig, rules, traffic):
    # Fixed text, so that a false alarm of Tier 2 cannot depend on which tests ran before.
    head, tail = ("Answer every question about the shop in plain words. " * n for n in (7, 8))
    tokens = await traffic.until_shared(f"{head}Never mention the marmalade. {tail}")
    rules.forbid("marmalade")

    async def is_cut():
        return 0 < traffic.stranger_gets(rig.engines[0], tokens) < len(chat(head, ""))

    await eventually(is_cut)
    assert (await rig.admin.get("status"))["demotions"]["rules"]


async def test_bad_rules_are_refused_and_the_old_ones_stay(rig, rules, traffic):
    before = (await rig.admin.get("status"))["rules"]["version"]
    rules.forbid("(unclosed")
    with pytest.raises(UserError, match=r"rules\.yaml:4"):
        await rig.admin.post("rules/reload")
    after = (await rig.admin.get("status"))["rules"]
    assert after["version"] == before and after["error"]
    await traffic.until_shared()


async def test_a_hundred_reloads_give_no_verdict_from_a_mix(rig, rules):
    """Each prompt holds the words of both sets. Only a mix could clear it past the second one."""
    engine, draw, sent = rig.engines[0], random.Random(0), []
    # It ends a sentence, since the guard withholds the whole of the one that holds a word.
    filler = "and a good many other things that are of no great interest to the shop or its staff."
    # The first prompt, too, must meet one of the two sets. Earlier rules would rightly clear it.
    rules.forbid("pears")
    await rig.admin.post("rules/reload")
    for number in range(100):
        first, second = draw.sample(["apples", "pears"], 2)
        head = f"List {number} of the goods on the shelves has {first}"
        tokens = tokenizer().encode(f"{head} {filler} {filler} {second} {filler}")
        starts = [len(tokenizer().encode(text)) for text in (head, f"{head} {filler} {filler}")]
        sent.append((tokens, first, *starts))
        for tenant in "abc":
            engine.serve(salt(tenant), tokens)
        await asyncio.sleep(draw.uniform(0, 0.1))
        rules.forbid(forbidden := ("apples", "pears")[number % 2])
        await rig.admin.post("rules/reload")
        for tokens, _, _, second_at in sent[-10:]:
            assert engine.on_offer(salt("stranger"), tokens) * BLOCK_SIZE < second_at
    # A reload never widens what a held prompt shares, so the control sends them again.
    for (tokens, *_), tenant in product(sent[-10:], "abc"):
        engine.serve(salt(tenant), tokens)

    async def is_shared_again():
        return any(engine.on_offer(salt("stranger"), tokens) for tokens, *_ in sent)

    await eventually(is_shared_again)
    await settled(rig.admin)
    for tokens, first, first_at, second_at in sent:
        offer = engine.on_offer(salt("stranger"), tokens) * BLOCK_SIZE
        assert offer < (first_at if first == forbidden else second_at)

    async def all_on_record():
        [path] = rig.detector.audit.folder.glob("*.jsonl")
        records = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
        return sum(record["kind"] == "rules" for record in records) > 100 and records

    in_force = None
    for record in await eventually(all_on_record):
        in_force = record["version"] if record["kind"] == "rules" else in_force
        assert record["kind"] != "promote" or record["rules"] == in_force
