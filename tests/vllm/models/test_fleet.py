"""Two hooked servers of a hybrid model behind vllm-router, the gateway and one detector."""

import asyncio
import subprocess
from contextlib import ExitStack, contextmanager

import httpx

from safekv import demo
from safekv.admin_client import AdminClient
from safekv.bench.vllm import environment as vllm_environment
from safekv.bench.vllm.models import save_model
from safekv.bench.vllm.server import VllmServer, free_port, launch
from safekv.settings import Settings
from safekv.stack import running_stack
from tests.vllm.tenants import is_seeded


@contextmanager
def routing(replicas):
    port = free_port()
    command = [vllm_environment.find_python("server"), "-m", "vllm_router.launch_router"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--prometheus-port={free_port()}"]
    command += ["--policy=consistent_hash", "--worker-urls", *(one.url for one in replicas)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield VllmServer(f"http://127.0.0.1:{port}", process)
        finally:
            process.kill()


class Caller:
    def __init__(self, stack, replicas):
        self.stack, self.replicas = stack, replicas

    async def ask(self, tenant, session, *turns):
        """The replica that served it, and how many tokens that had cached."""
        messages = [{"role": role, "content": text} for role, text in turns]
        body = {"model": self.stack.model, "messages": messages, "max_tokens": 1}
        headers = {"Authorization": f"Bearer {self.stack.keys[tenant]}", "X-Session-ID": session}
        before = [replica.counters() for replica in self.replicas]
        async with httpx.AsyncClient(timeout=300, trust_env=False) as client:
            url = f"{self.stack.gateway}/v1/chat/completions"
            usage = (await client.post(url, json=body, headers=headers)).json()["usage"]
        while True:
            for number, replica in enumerate(self.replicas):
                if (replica.counters() - before[number]).first_tokens:
                    return number, usage["prompt_tokens_details"]["cached_tokens"]
            await asyncio.sleep(0.01)

    async def session_on(self, replica, tenant):
        for session in map(str, range(40)):
            if (await self.ask(tenant, session, ("user", "Hello")))[0] == replica:
                return session
        raise AssertionError("the router sends all sessions to one replica")


async def test_with_voters_on_one_replica_a_default_tenant_borrows_on_the_other(link, tmp_path):
    save_model(tmp_path, "sliding")
    system = ("system", demo.SYSTEM_PROMPT)
    with ExitStack() as running:
        replicas = [running.enter_context(launch(detector=link, weights=tmp_path)) for _ in "ab"]
        for replica in replicas:
            await asyncio.to_thread(replica.wait_until_ready)
        router = running.enter_context(routing(replicas))
        await asyncio.to_thread(router.wait_until_ready)
        gateway = {"port": 0, "upstream": router.url, "check_upstream": False}
        settings = {
            "gateway": gateway | {"tenants": demo.TENANTS},
            "detector": {"listen": link, "tier3": {"enabled": False}},
        }
        async with running_stack(Settings.model_validate(settings)) as stack:
            caller, admin = Caller(stack, replicas), AdminClient(stack.admin, stack.admin_token)
            await admin.until(lambda s: sum(one["connected"] for one in s["engines"]) == 2, 60)
            assert len({one["name"] for one in (await admin.get("status"))["engines"]}) == 2

            early = await caller.session_on(1, "G")
            assert await caller.ask("G", early, system, ("user", "Hello")) == (1, 0)
            for voter in "ABC":
                session = await caller.session_on(0, voter)
                question = ("user", f"{voter} asks: {demo.QUESTION * 4}")
                assert await caller.ask(voter, session, system, question) == (0, 0)
            await demo.settled(admin)
            await admin.until(is_seeded, 60)

            session, turns = await caller.session_on(1, "D"), [system]
            served = []
            for _ in range(4):
                turns += [("user", demo.QUESTION * 4), ("assistant", "Thirty days.")]
                served.append(await caller.ask("D", session, *turns[:-1]))

    where, cached = zip(*served, strict=True)
    assert where == (1, 1, 1, 1)
    assert 0.9 * len(demo.SYSTEM_PROMPT.split()) < cached[0] < cached[1] < cached[2] < cached[3]
