"""`safekv verify`: for each model and route, another tenant must miss and the same one hit."""

import argparse
import asyncio
import json
import os
import sys
from dataclasses import asdict
from functools import partial

import aiohttp

from safekv.commands.options import add_json
from safekv.errors import UserError
from safekv.verification.check import BREACH_RATIO, Result, check_route
from safekv.verification.deployment import Deployment
from safekv.verification.probes import PROBES

KEYS_VARIABLE = "SAFEKV_VERIFY_KEYS"
_MIN_WORDS = 64
_LEGEND = f"""\
Time to first token, and cached tokens in brackets. Breach is isolated over uncached;
unprotected is cached over uncached. Under {BREACH_RATIO:.2f} (!), time shows a hit.
"""
_PASSED = "PASSED: tenants hit their own prompts, and not each other's."

Results = dict[str, Result]
"""By route."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", help="your gateway")
    parser.add_argument(
        "--key",
        action="append",
        help=f"twice, for two tenants; or put both in {KEYS_VARIABLE}, with a comma between",
    )
    parser.add_argument("--model", action="append", help="default: all that the deployment lists")
    parser.add_argument(
        "--route", action="append", choices=PROBES, help="default: all that are served"
    )
    parser.add_argument(
        "--metrics", metavar="URL", help="count hits at an idle vLLM's /metrics, not in replies"
    )
    parser.add_argument("--words", type=int, default=600, help="in each prompt (default: 600)")
    parser.add_argument("--rounds", type=int, default=3, help="for each route (default: 3)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    keys = [key.strip() for key in arguments.key or os.getenv(KEYS_VARIABLE, "").split(",")]
    if len(keys) != 2 or len(set(filter(None, keys))) != 2:
        raise UserError(f"give the keys of two tenants: --key twice, or {KEYS_VARIABLE}=KEY,KEY")
    if not all(key.isprintable() for key in keys):
        raise UserError("a key holds a line break or another control character")
    if not arguments.url.startswith(("http://", "https://")):
        raise UserError("the URL must start with http:// or https://")
    if arguments.words < _MIN_WORDS or arguments.rounds < 1:
        raise UserError(f"--words must be at least {_MIN_WORDS}, and --rounds at least 1")

    by_model = asyncio.run(_check_models(arguments, keys))
    # A route that is not served leaks nothing, but one that was asked for has not been checked.
    excused = set() if arguments.route else {"not served"}
    failed = [
        model
        for model, results in by_model.items()
        if {result.outcome for result in results.values()} - excused != {"passed"}
    ]
    if arguments.json:
        models = {
            model: {name: asdict(result) for name, result in results.items()}
            for model, results in by_model.items()
        }
        routes = models[(failed or list(models))[0]]
        summary = {"passed": not failed, "breach_threshold": BREACH_RATIO, "routes": routes}
        print(json.dumps(summary | {"models": models}, indent=2))
    else:
        for model, results in by_model.items():
            _print_table(model, results)
        print(_LEGEND)
        print(f"FAILED: {', '.join(map(repr, failed))}" if failed else _PASSED)
    return 1 if failed else 0


async def _check_models(arguments: argparse.Namespace, keys: list[str]) -> dict[str, Results]:
    by_model: dict[str, Results] = {}
    connector = aiohttp.TCPConnector(keepalive_timeout=3)
    async with aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar()
    ) as http:
        deployment = Deployment(http, arguments.url, arguments.metrics)
        for model in arguments.model or await deployment.models(keys[0]):
            first, second = (partial(deployment.send, key, model) for key in keys)
            results = by_model[model] = {}
            for name in arguments.route or PROBES:
                print(f"Checking {name} on {model!r}", file=sys.stderr)
                results[name] = await check_route(
                    PROBES[name], first, second, arguments.words, arguments.rounds
                )
    return by_model


def _print_table(model: str, results: Results) -> None:
    print(f"Model {model!r}")
    row = "{:<12} {:<11}{:>15}{:>15}{:>15}{:>8}{:>13}".format
    print(row("route", "result", "uncached", "cached", "isolated", "breach", "unprotected"))
    for name, result in results.items():
        cells = [
            f"{ms:,.0f} ms ({result.cached_tokens[arm]})" for arm, ms in result.ttft_ms.items()
        ]
        ratios = [
            f"{ratio:.2f}{'!' if ratio < BREACH_RATIO else ' '}"
            for ratio in (result.breach_ratio, result.unprotected_ratio)
            if ratio is not None
        ]
        print(row(name, result.outcome, *cells, *ratios, *[""] * 5).rstrip())
    for name, result in results.items():
        if result.reason:
            print(f"{name}: {result.reason}.")
    print()
