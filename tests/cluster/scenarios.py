"""Two Ray nodes, three engines over CURVE, and one fault after another. Run by test_cluster.py."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import pytest
from aiohttp import web

from detector.cluster import private_environment
from detector.web import listen, serving
from safekv.bench.harness.detector import chat, running_rig, salt
from safekv.bench.texts.prose import clean_text
from safekv.errors import UserError
from tests.cluster.traffic import CARD, PASSWORD, PATIENCE_SECONDS, Traffic, eventually

LEASE_SECONDS = 4


class Nodes:
    def __init__(self, home):
        self.home = Path(home)
        script = Path(__file__).with_name("nodes.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, script], text=True, **pipes)
        self.address = self.process.stdout.readline().strip()
        assert self.address

    async def tell(self, command):
        print(command, file=self.process.stdin, flush=True)
        assert await asyncio.to_thread(self.process.stdout.readline) == "done\n"


@pytest.fixture(scope="module")
def nodes():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("en", "eth"))] == []
    with tempfile.TemporaryDirectory(dir="/tmp") as home, pytest.MonkeyPatch.context() as patch:
        for name, value in private_environment(Path(home)).items():
            patch.setenv(name, value)
        nodes = Nodes(home)
        yield nodes
        nodes.process.communicate()


class Cable:
    """A TCP relay that can be cut."""

    def __init__(self, port):
        self.port, self.is_cut, self.carried = port, False, bytearray()

    async def connect(self, reader, writer):
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(self.carry(reader, far_writer), self.carry(far_reader, writer))
        except OSError:
            writer.close()

    async def carry(self, reader, writer):
        while (data := await reader.read(2**16)) and not self.is_cut:
            self.carried += data
            writer.write(data)
        writer.close()


@pytest.fixture
async def llm():
    """Tier 3 needs a server to be started at all. This one never gives a usable answer."""

    async def answer(request):
        return web.json_response({"data": [{"id": "mock"}]})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with serving(app, listen("127.0.0.1", 0, "")) as url:
        yield f"{url}/v1"


async def ready_pids(rig, tier, count):
    def pids(status):
        return [one.get("pid") for one in status["tiers"][tier - 1]["replicas"] if one["ready"]]

    return pids(await rig.admin.until(lambda status: len(pids(status)) == count, PATIENCE_SECONDS))


async def test_sharing_recovers_unaided_from_each_fault(nodes, llm, tmp_path, capfd):
    settings = {
        "ray": {"address": nodes.address, "tier2_cpus": 1},
        "link_secret": "the operator's link secret",
        "lease_seconds": LEASE_SECONDS,
        "tier3": {"url": llm},
        "audit": {"folder": tmp_path, "key": "the operator's audit key"},
    }
    async with running_rig(**settings) as rig:
        cable = Cable(int(rig.addresses.link.rpartition(":")[2]))
        relay = await asyncio.start_server(cable.connect, "127.0.0.1", 0)
        far = await rig.add_engine(f"tcp://127.0.0.1:{relay.sockets[0].getsockname()[1]}")
        traffic = Traffic([far, await rig.add_engine(), await rig.add_engine()])
        tenants = asyncio.create_task(traffic.run())
        await traffic.until_shared()

        for count in (2, 1):
            for tier in (1, 2, 3):
                await rig.admin.post("scale", tier=tier, replicas=count)
            for tier in (1, 2, 3):
                await ready_pids(rig, tier, count)
            await traffic.until_shared()
        assert "retried_jobs" not in (await rig.admin.get("status"))["events"]

        for tier in (1, 2, 3):
            os.kill(*await ready_pids(rig, tier, 1), signal.SIGKILL)
        await rig.admin.until(lambda s: all(t["restarts"] for t in s["tiers"]), PATIENCE_SECONDS)
        await traffic.until_shared()

        [frozen] = await ready_pids(rig, 3, 1)
        os.kill(frozen, signal.SIGSTOP)
        await traffic.until_shared()
        os.kill(frozen, signal.SIGCONT)

        # Tier 2 needs a CPU, and only this node has any.
        await nodes.tell("kill")
        await ready_pids(rig, 2, 0)
        await nodes.tell("add")
        shared = await traffic.until_shared()

        cable.is_cut = True
        await asyncio.sleep(LEASE_SECONDS)
        assert traffic.stranger_gets(far, shared) == 0
        cable.is_cut = False
        shared = await traffic.until_shared()
        assert "abandoned_prompts" not in (await rig.admin.get("status"))["events"]

        rig.child.process.kill()
        await rig.child.stop()
        await asyncio.sleep(LEASE_SECONDS)
        assert [traffic.stranger_gets(engine, shared) for engine in traffic.engines] == [0, 0, 0]
        await rig.start_detector()
        await traffic.until_shared()

        assert not tenants.done(), tenants.exception()
        tenants.cancel()
        relay.close()
        assert traffic.num_requests > 1000

    files = [path for top in (nodes.home, tmp_path) for path in top.rglob("*") if path.is_file()]
    assert {"raylet.out", "gcs_server.out"} <= {path.name for path in files}
    written = b"".join([*map(Path.read_bytes, files), "".join(capfd.readouterr()).encode()])
    assert b'"promote"' in written
    for secret in (CARD, PASSWORD, salt("a"), "the operator's", rig.addresses.admin_token):
        assert secret.encode() not in written
    assert len(cable.carried) > 100_000 and b"publish" not in cable.carried


async def test_tier2_autoscales_on_ray_serve(nodes):
    ray = {"address": nodes.address, "tier2_max_replicas": 2}
    async with running_rig(ray=ray, min_tenants=1) as rig:
        engine, draw = await rig.add_engine(), Random(0)
        await Traffic([engine]).until_shared()
        with pytest.raises(UserError, match="Ray Serve"):
            await rig.admin.post("scale", tier=2, replicas=2)

        async def has_grown():
            tier2 = (await rig.admin.get("status"))["tiers"][1]
            for _ in range(10 if tier2["backlog"] < 50 else 0):
                engine.serve(salt("busy"), chat(clean_text(draw, 3000), "Hello"))
            return [replica["ready"] for replica in tier2["replicas"]] == [True, True]

        await eventually(has_grown)
        await Traffic([engine]).until_shared()
