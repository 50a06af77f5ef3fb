"""How `safekv estimate` scales, and how close it comes to a live replay on vLLM."""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any

import aiohttp

from safekv.bench.harness.detector import running_rig, salt
from safekv.bench.texts.public import load_texts
from safekv.bench.vllm import server as vllm_server
from safekv.errors import UserError
from safekv.estimate.traffic import turns
from safekv.request_log import Request, read_requests
from safekv.request_log.apis import as_chat

Json = dict[str, Any]

TOLERANCE = 0.01
QUICK_CONVERSATIONS = 25
_MAX_TOKENS = 32768
_TINY_MODEL = {
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "max_position_embeddings": _MAX_TOKENS,
}
"""What is cached does not depend on the weights, and a CPU replays a whole log on this."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    meaning = "recorded conversations, one a row: replay their turns on vLLM, and estimate them"
    parser.add_argument("--conversations", type=Path, metavar="FILE", help=meaning)
    meaning = "for vLLM and the estimate; the model's own template prints no tools"
    parser.add_argument("--chat-template", type=Path, metavar="FILE", help=meaning)


def measure(arguments: argparse.Namespace) -> Json:
    if not arguments.conversations:
        return scaling(300 if arguments.quick else 3000)
    # An exit, so that the servers are stopped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    conversations = read_requests(arguments.conversations)
    template = [f"--chat-template={arguments.chat_template}"] if arguments.chat_template else []
    return agreement(conversations[: QUICK_CONVERSATIONS if arguments.quick else None], template)


def run_estimate(rows: Iterable[Json], *options: str) -> Json:
    """The command's JSON, with the CPU time and the peak memory of its process."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as log, tempfile.TemporaryFile() as out:
        log.writelines(json.dumps(row) + "\n" for row in rows)
        log.flush()
        command = [sys.executable, "-m", "safekv", "estimate", log.name, "--json", *options]
        with subprocess.Popen([*command, "--model", vllm_server.MODEL], stdout=out) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise UserError("`safekv estimate` failed")
        out.seek(0)
        cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mib": usage.ru_maxrss / 1024}
        return cost | dict(json.load(out))


def scaling(num_rows: int) -> Json:
    logs = {
        "start_up": _chats(10, 10),
        "small": _chats(num_rows, num_rows),
        "large": _chats(10 * num_rows, 10 * num_rows),
        "large_of_repeats": _chats(10 * num_rows, num_rows),
    }
    runs = {}
    for name, rows in logs.items():
        print(f"Estimating the log named {name}", file=sys.stderr)
        result = run_estimate(rows)
        keys = ("requests", "prompt_tokens", "share_of_gain", "cpu_seconds", "peak_mib")
        runs[name] = {key: result[key] for key in keys}

    def ratio(name: str, key: str, less: float = 0) -> float:
        return float((runs[name][key] - less) / (runs["small"][key] - less))

    start_up = runs["start_up"]["cpu_seconds"]
    return {
        "cpu_ratio": ratio("large", "cpu_seconds"),
        "cpu_ratio_less_start_up": ratio("large", "cpu_seconds", start_up),
        "memory_ratio_of_repeats": ratio("large_of_repeats", "peak_mib"),
        "runs": runs,
        "gates": {"tenants_borrow": all(runs[name]["share_of_gain"] for name in list(runs)[1:])},
    }


def _chats(num_rows: int, num_distinct: int) -> Iterator[Json]:
    """From 100 tenants, ten a second: one system prompt, and a question of shuffled words."""
    texts = load_texts()
    system = "\n".join([texts.platform, *texts.tools])
    for number in range(num_rows):
        draw = Random(number % num_distinct)
        question = " ".join(draw.choices(system.split(), k=100))
        messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
        yield {"tenant": f"t{draw.randrange(100)}", "timestamp": number / 10, "messages": messages}


def agreement(conversations: list[Request], template: list[str]) -> Json:
    """Each conversation is a tenant that votes. Nothing waits for the detector."""
    rows = [
        {"tenant": f"t{number}", "is_first": not turn_number, **_body(turn)}
        for number, conversation in enumerate(conversations)
        for turn_number, turn in enumerate(turns(conversation))
    ]
    live = asyncio.run(_replay_live(rows, template))
    options = [f"--block-size={vllm_server.BLOCK_SIZE}", *template]
    whole = run_estimate(rows, *options)
    first = run_estimate((row for row in rows if row["is_first"]), *options)
    counts = whole["cached_tokens"]
    errors = {cache: abs(counts[cache] - live[cache]) / (live[cache] or 1) for cache in counts}
    return {
        "largest_error": max(errors.values()),
        "requests": len(rows),
        "live": dict(live),
        "estimated": _figures(whole),
        "estimated_first_turns": _figures(first),
        "cuts": {str(cut["reason"] or cut["cause"]): cut["lost_tokens"] for cut in whole["cuts"]},
        "gates": {
            "tenants_borrow": live["safekv"] > live["isolated"],
            "prompts_are_as_long_as_in_vllm": whole["prompt_tokens"] == live["prompt_tokens"],
            "estimate_agrees_with_vllm": max(errors.values()) <= TOLERANCE,
        },
    }


def _figures(result: Json) -> Json:
    return {
        "prompt_tokens": result["prompt_tokens"],
        **result["cached_tokens"],
        "share_of_gain": result["share_of_gain"],
    }


def _body(request: Request) -> Json:
    # With this choice vLLM needs no parser for tool calls, and still prints the tools.
    return as_chat(request) | ({"tool_choice": "none"} if request.tools else {})


async def _replay_live(rows: list[Json], template: list[str]) -> Counter[str]:
    """Sends each row as a chat under each kind of salt, and gives it the time it was sent at."""
    options = [f"--hf-overrides={json.dumps(_TINY_MODEL)}", "--load-format=dummy", *template]
    options.append(f"--max-model-len={_MAX_TOKENS}")
    salts: dict[str, Callable[[str], str]] = {
        "isolated": lambda tenant: tenant,
        "safekv": salt,
        "global": lambda _: "all",
    }
    totals = Counter[str]()
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        link = f"ipc://{folder}/link"
        with vllm_server.launch(detector=link, options=options) as server:
            async with running_rig(listen=link) as rig, aiohttp.ClientSession(server.url) as client:
                await asyncio.to_thread(server.wait_until_ready)
                await rig.admin.until(lambda s: any(e["connected"] for e in s["engines"]), 300)
                await asyncio.sleep(2)  # The first lease comes with a heartbeat.
                print(f"Replaying {len(rows):,} requests on vLLM, three times", file=sys.stderr)
                for row in rows:
                    sent = (_send(client, row, of(row["tenant"])) for of in salts.values())
                    row["timestamp"] = time.time()
                    for cache, usage in zip(salts, await asyncio.gather(*sent), strict=True):
                        totals[cache] += usage["prompt_tokens_details"]["cached_tokens"]
                    totals["prompt_tokens"] += usage["prompt_tokens"]
    return totals


async def _send(client: aiohttp.ClientSession, row: Json, cache_salt: str) -> Json:
    body: Json = {key: row[key] for key in ("messages", "tools", "tool_choice") if key in row}
    body |= {"model": vllm_server.MODEL, "max_tokens": 1, "cache_salt": cache_salt}
    async with client.post("/v1/chat/completions", json=body) as reply:
        if reply.status != 200:
            raise UserError(f"vLLM answered {reply.status}: {await reply.text()}")
        usage = (await reply.json())["usage"]
    details = usage.get("prompt_tokens_details") or {"cached_tokens": 0}
    return dict(usage) | {"prompt_tokens_details": details}
