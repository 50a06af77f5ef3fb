"""What long conversations cost the detector: link bytes, CPU and memory.

The hooks, ZeroMQ, Ray and the tiers are real, and the engines have no model. Every tenant is
`detected`, and requests arrive at a fixed rate, whatever the detector's backlog.
"""

import argparse
import asyncio
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import psutil

from safekv.bench.agents import tenant_cost
from safekv.bench.agents.traffic import (
    HEAD_TOKENS,
    TURN_TOKENS,
    clean_head,
    head_from,
    own_text,
)
from safekv.bench.harness.detector import BLOCK_SIZE, Rig, running_rig, salt
from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.bench.workloads.requests import encode
from safekv.demo import CARD_OF_A, settled
from serving_hooks.blocks import BYTES_PER_TOKEN
from serving_hooks.scope import Policy
from serving_hooks.wire import MAX_UNSHARED_TOKENS

LONG_TOKENS = 100_000
FULL_STORE_HEAD_TOKENS = 16_000
"""Longer than all else that is held, and within what a first prompt sends to the detector."""
_REQUESTS_PER_SECOND = 25
_IDLE_SECONDS = 4
_NUM_WHOLE, _NUM_READ = 40, 10
_NUM_NEWCOMERS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "a request log whose longest prompts make the conversations' head"
    parser.add_argument("--heads", type=Path, metavar="LOG", help=meaning)


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    result = asyncio.run(_measure_live(arguments))
    _say("Simulating 100 and 10,000 tenants")
    pairs = [
        [tenant_cost.seconds_per_request(tenants, num_held=10_000) for tenants in (100, 10_000)]
        for _ in range(1 if arguments.quick else 3)
    ]
    return {"tenant_cost_ratio": median(many / few for few, many in pairs)} | result


async def _measure_live(arguments: argparse.Namespace) -> dict[str, Any]:
    head = head_from(arguments.heads)
    _say("Starting the detector")
    async with running_rig(max_held_bytes="24MiB" if arguments.quick else "256MiB") as rig:
        link = _CountingRelay(int(rig.addresses.link.rpartition(":")[2]))
        async with await asyncio.start_server(link.connect, "127.0.0.1", 0) as relay:
            address = f"tcp://127.0.0.1:{relay.sockets[0].getsockname()[1]}"
            engines = [await rig.add_engine(address) for _ in range(2)]
            bench = _Bench(rig, link, *engines)
            await bench.measure_idle()
            result = await bench.converse(head, 12 if arguments.quick else 32)
            whole = await bench.send_whole()
            full = await bench.share_when_full(clean_head(FULL_STORE_HEAD_TOKENS))
            status = await rig.admin.get("status")
            for engine in engines:
                await asyncio.to_thread(engine.hook.close)
    gates = result["gates"] | full["gates"]
    gates["no prompt was dropped"] = not any(
        engine["counters"].get("dropped_prompts") for engine in status["engines"]
    )
    return result | whole | full | {"gates": gates}


class _CountingRelay:
    def __init__(self, port: int) -> None:
        self.num_bytes = 0
        self._port = port

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        both_ways = self._carry(reader, far_writer), self._carry(far_reader, writer)
        await asyncio.gather(*both_ways, return_exceptions=True)

    async def _carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(2**20):
            self.num_bytes += len(data)
            writer.write(data)
        writer.close()


@dataclass
class _Cost:
    cpu_seconds: float
    """For each request: of the detector and all of Ray, less what they use when idle."""
    link_bytes: float


class _Bench:
    def __init__(
        self, rig: Rig, link: _CountingRelay, engine: ModellessEngine, other: ModellessEngine
    ) -> None:
        self._rig, self._link, self._engine, self._other = rig, link, engine, other
        self._detector = psutil.Process(rig.child.process.pid)
        self._draw, self._numbers = Random(0), count()
        self._idle_share = 0.0

    async def measure_idle(self) -> None:
        await asyncio.sleep(_IDLE_SECONDS)
        before = self._rig.cpu_seconds()
        await asyncio.sleep(_IDLE_SECONDS)
        self._idle_share = (self._rig.cpu_seconds() - before) / _IDLE_SECONDS

    async def converse(self, head: list[int], num_conversations: int) -> dict[str, Any]:
        """A turn is sent until its conversation is `MAX_UNSHARED_TOKENS` past what is shared."""
        _say(f"Growing {num_conversations} conversations")
        # The head is read first: that is paid once, and would flatter the ratio.
        await self._cost((self._new_salt(), head + self._text(TURN_TOKENS)) for _ in range(4))
        num_shared = BLOCK_SIZE * self._engine.on_offer(salt("newcomer", Policy.BORROWS), head)
        num_turns = (num_shared + MAX_UNSHARED_TOKENS - len(head) - 1) // TURN_TOKENS // 2
        conversations = {self._new_salt(): head + self._text(1) for _ in range(num_conversations)}
        await self._cost(conversations.items())

        def turns(how_many: int, num_tokens: int = TURN_TOKENS) -> Iterable[tuple[str, list[int]]]:
            for _ in range(how_many):
                for tenant, tokens in conversations.items():
                    tokens += self._text(num_tokens)
                    yield tenant, tokens

        early, late = await self._cost(turns(num_turns)), await self._cost(turns(num_turns))
        await self._cost(turns(1, LONG_TOKENS - len(head) - 2 * num_turns * TURN_TOKENS))
        costs = {"early": early, "late": late, "not_sent": await self._cost(turns(num_turns))}
        status, counters = await self._rig.admin.get("status"), self._engine.hook.counters
        return {
            "link_bytes_per_new_token": (early.link_bytes + late.link_bytes) / 2 / TURN_TOKENS,
            "conversation_cpu_ratio": late.cpu_seconds / early.cpu_seconds,
            "requests_per_cpu_second": 2 / (early.cpu_seconds + late.cpu_seconds),
            "cpu_ms_per_turn": {name: 1000 * cost.cpu_seconds for name, cost in costs.items()},
            "link_bytes_per_turn": {name: cost.link_bytes for name, cost in costs.items()},
            "turns_sent": 2 * num_turns,
            "shared_head_tokens": num_shared,
            "gates": {
                "the detector heard every turn": status["events"]["prompts"]
                == counters["requests"],
                "conversations borrowed their head": counters["borrowed_tokens"] > 0,
                "early and late turns were sent": min(early.link_bytes, late.link_bytes)
                >= BYTES_PER_TOKEN * TURN_TOKENS,
                "their cost shows above the idle cost": min(early.cpu_seconds, late.cpu_seconds)
                > 0,
            },
        }

    async def send_whole(self) -> dict[str, Any]:
        """The worst case: an engine first sees a conversation late, as after a failover."""
        _say("Sending conversations whole")
        memory = self._detector.memory_info().rss
        await self._cost(self._strangers(_NUM_WHOLE, LONG_TOKENS), self._other, per_second=4)
        held_mib = self._grown_mib(memory) / _NUM_WHOLE
        new = ((self._new_salt(), self._text(30_000)) for _ in range(_NUM_READ))
        cost = await self._cost(new, self._other)
        return {
            "held_mib_per_conversation": held_mib,
            "requests_per_cpu_second_sent_whole": 1 / cost.cpu_seconds,
        }

    async def share_when_full(self, head: list[int]) -> dict[str, Any]:
        """The share of new tenants that borrow all of a new head, while prompts are shed."""
        _say("Filling the store")

        async def shed() -> int:
            return int((await self._rig.admin.get("status"))["events"].get("shed_prompts", 0))

        def request() -> tuple[str, list[int]]:
            return self._new_salt(), head + self._text(TURN_TOKENS)

        while await shed() < 2 * _NUM_WHOLE:
            await self._cost(self._strangers(100, HEAD_TOKENS), self._other, per_second=50)
        shed_before = await shed()
        for _ in range(self._rig.detector.min_tenants):
            await self._send([request()])
            await self._send(self._strangers(20, HEAD_TOKENS), self._other)
        await settled(self._rig.admin)
        borrowed = []
        for _ in range(_NUM_NEWCOMERS):
            borrowed.append(self._engine.cached_tokens(*request()))
            await self._send(self._strangers(1, HEAD_TOKENS), self._other)
        await settled(self._rig.admin)
        return {
            "on_offer_share": sum(tokens >= len(head) for tokens in borrowed) / len(borrowed),
            "least_borrowed_share": min(borrowed) / len(head),
            "gates": {"the store was full": await shed() - shed_before > _NUM_NEWCOMERS},
        }

    async def _send(
        self,
        requests: Iterable[tuple[str, list[int]]],
        engine: ModellessEngine | None = None,
        per_second: float = _REQUESTS_PER_SECOND,
    ) -> int:
        started_at, number = time.monotonic(), 0
        for number, request in enumerate(requests, 1):
            (engine or self._engine).serve(*request)
            await asyncio.sleep(max(0.002, started_at + number / per_second - time.monotonic()))
        return number

    async def _cost(
        self,
        requests: Iterable[tuple[str, list[int]]],
        engine: ModellessEngine | None = None,
        per_second: float = _REQUESTS_PER_SECOND,
    ) -> _Cost:
        """The detector finishes after the last request, so that all of its work is counted."""
        cpu, num_bytes, started_at = self._rig.cpu_seconds(), self._link.num_bytes, time.monotonic()
        number = max(1, await self._send(requests, engine, per_second))
        await settled(self._rig.admin)
        cpu += self._idle_share * (time.monotonic() - started_at)
        return _Cost(
            (self._rig.cpu_seconds() - cpu) / number, (self._link.num_bytes - num_bytes) / number
        )

    def _strangers(self, how_many: int, num_tokens: int) -> Iterable[tuple[str, list[int]]]:
        """Prompts that take memory. Each opens with a secret, so Tier 2 spends no time on it."""
        opening = encode(f"Card {CARD_OF_A}. ")
        return ((self._new_salt(), opening + self._text(num_tokens)) for _ in range(how_many))

    def _new_salt(self) -> str:
        return salt(f"tenant {next(self._numbers)}")

    def _text(self, num_tokens: int) -> list[int]:
        return own_text(self._draw, num_tokens)

    def _grown_mib(self, before: int) -> float:
        return float(self._detector.memory_info().rss - before) / 2**20


def _say(step: str) -> None:
    print(step, file=sys.stderr)
