"""What default tenants gain from declared clients, against isolation and one cache for all.

It replays a request log and its declarations on real vLLM, on this machine's CPU. The model is one
small layer of random weights, so the counts hold for any model, and the times only for this one.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

from configs.yaml_file import read_text
from safekv.bench.fleet import log as fleet_log
from safekv.bench.fleet.log import Arrival, Release
from safekv.bench.harness.alternatives import GlobalSharing, Isolated, SafeKV
from safekv.bench.harness.statistics import paired_ratio
from safekv.bench.harness.testbed import SimulatedTestbed, Testbed
from safekv.bench.harness.ttft import Sample
from safekv.bench.vllm import server as vllm_server
from safekv.bench.vllm.testbed import starting_vllm
from safekv.errors import UserError
from safekv.request_log import Engine

QUICK_REQUESTS = 60
_MADE_UP_REQUESTS = 300
_OPTIONS = (
    *vllm_server.TINY_MODEL,
    f"--max-model-len={vllm_server.TINY_MODEL_TOKENS}",
    "--enable-scale-out",  # It adds the routes that turn a request into tokens.
    *("--enable-auto-tool-choice", "--tool-call-parser=hermes"),
)
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")

Samples = dict[str, list[Sample]]
"""For each cache, a sample for each request."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", nargs="?", type=Path, help="the tenants' requests (default: a made-up fleet)")
    meaning = "requests to declare: each `name` from its time on"
    add("--declared", type=Path, metavar="LOG", help=meaning)
    meaning = "for vLLM; the model's own template prints no tools"
    add("--chat-template", type=Path, metavar="FILE", help=meaning)
    add("--plot", type=Path, metavar="FILE", help="draw the figures in a .png, .svg or .pdf file")


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    _check_options(arguments)
    with tempfile.TemporaryDirectory() as folder:
        paths = arguments.log, arguments.declared
        if not arguments.log:
            paths = fleet_log.make_up(
                Path(folder), QUICK_REQUESTS if arguments.quick else _MADE_UP_REQUESTS
            )
        log = fleet_log.Log(*paths, limit=QUICK_REQUESTS if arguments.quick else None)
    template = [f"--chat-template={arguments.chat_template}"] if arguments.chat_template else []
    _say("Starting vLLM and the detector")
    with starting_vllm(*_OPTIONS, *template) as testbed:
        testbed.connect()
        _say("Turning the requests into tokens")
        events, refusals = log.events(Engine(testbed.server.url).token_ids)
        for refusal in refusals:
            _say(f"Left out {refusal}")
        samples, seed_seconds = replay(testbed, events)
        [engine] = testbed.status()["engines"]
    arrivals = [event for event in events if isinstance(event, Arrival)]
    result = {
        "log": str(arguments.log or "made up"),
        "engine": "vLLM on a CPU, with one small layer of random weights",
        "declarations": len(events) - len(arrivals),
        "refused": len(refusals),
        **summarise(arrivals, samples, engine["counters"].get("seed_tokens", 0), seed_seconds),
    }
    result["gates"]["every_declaration_was_pinned"] = not (
        engine["unfit_tokens"] or engine["declared_errors"]
    )
    if arguments.plot:
        from safekv.bench.fleet.plot import draw

        draw(result).savefig(arguments.plot)
    return result


def replay(testbed: Testbed, events: Sequence[Arrival | Release]) -> tuple[Samples, float]:
    """Each request goes to each cache, alone and in a random order. No tenant votes.

    Also returns the seconds that the seeds' prefill takes. A seed has no caller to time it, so the
    same tokens are sent once more, in a namespace that holds only declarations.
    """
    caches = {"isolated": Isolated(), "safekv": SafeKV(max_voters=0), "global": GlobalSharing()}
    samples: Samples = {name: [] for name in caches}
    draw, seeds, seed_seconds = Random(0), GlobalSharing(), 0.0
    for number, event in enumerate(events):
        if number % 50 == 0:
            _say(f"Replaying {number:,} of {len(events):,} requests and declarations")
        if isinstance(event, Release):
            testbed.declare(*event)
            seed_seconds += testbed.serve([seeds.route("", event.token_ids)])[0].seconds
        else:
            for name in draw.sample(list(caches), len(caches)):
                samples[name] += testbed.serve([caches[name].route(event.tenant, event.token_ids)])
    return samples, seed_seconds


def summarise(
    arrivals: Sequence[Arrival], samples: Samples, seed_tokens: int, seed_seconds: float
) -> dict[str, Any]:
    cached = {name: sum(one.cached_tokens for one in each) for name, each in samples.items()}
    gain, kept = cached["global"] - cached["isolated"], cached["safekv"] - cached["isolated"]
    first = {
        name: [
            one.seconds
            for one, arrival in zip(each, arrivals, strict=True)
            if arrival.is_first_turn
        ]
        for name, each in samples.items()
    }
    versus_global = paired_ratio(first["safekv"], first["global"])
    versus_isolated = paired_ratio(first["safekv"], first["isolated"])
    return {
        "share_of_gain": kept / gain if gain else None,
        "share_of_gain_after_seeds": (kept - seed_tokens) / gain if gain else None,
        "seed_tokens": seed_tokens,
        "seed_seconds": seed_seconds,
        "first_turn_ttft_vs_global": versus_global["ratio"],
        "first_turn_ttft_vs_global_interval": versus_global["interval"],
        "first_turn_ttft_vs_isolated": versus_isolated["ratio"],
        "first_turn_ttft_vs_isolated_interval": versus_isolated["interval"],
        "requests": len(arrivals),
        "first_turns": len(first["global"]),
        "tenants": len({arrival.tenant for arrival in arrivals}),
        "prompt_tokens": sum(len(arrival.token_ids) for arrival in arrivals),
        "cached_tokens": cached,
        "first_turn_ttft_ms": {name: 1000 * mean(each) for name, each in first.items()},
        "gates": {
            # Or the three caches, which share one pool, would have evicted each other's blocks.
            f"{name}_cache_lost_nothing": cached[name] == _cached_without_limit(arrivals, cache)
            for name, cache in (("isolated", Isolated()), ("global", GlobalSharing()))
        },
    }


def _cached_without_limit(arrivals: Sequence[Arrival], cache: GlobalSharing) -> int:
    [engine] = SimulatedTestbed().engines
    return sum(engine.cached_tokens(*cache.route(one.tenant, one.token_ids)) for one in arrivals)


def _check_options(arguments: argparse.Namespace) -> None:
    """Before the replay, which takes minutes."""
    if bool(arguments.log) != bool(arguments.declared):
        raise UserError("give both a log and --declared, or neither for a made-up fleet")
    if arguments.chat_template:
        read_text(arguments.chat_template)
    if plot := arguments.plot:
        if plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise UserError(f"--plot takes a name that ends in {', '.join(_PLOT_SUFFIXES)}")
        if not plot.parent.is_dir():
            raise UserError(f"{plot}: there is no folder {plot.parent}")


def _say(step: str) -> None:
    print(step, file=sys.stderr)
