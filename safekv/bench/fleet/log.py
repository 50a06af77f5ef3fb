"""A fleet's requests and declarations in the order of their times, and a made-up fleet."""

import json
from math import inf
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from safekv.bench.texts.prose import clean_text
from safekv.bench.texts.public import load_texts
from safekv.declared_requests import heads
from safekv.errors import UserError
from safekv.estimate.traffic import Clock
from safekv.request_log import BadRow, Request, read_requests
from safekv.request_log.declarations import Tokenize, declared_tokens
from safekv.request_log.request import Json

_HEAD_CHARS = (8_000, 16_000, 24_000)
"""Of the made-up clients. Half-way through, a release of each changes its last third."""
_REQUESTS_PER_TENANT = 4
_START = 1_800_000_000


class Arrival(NamedTuple):
    tenant: str
    token_ids: list[int]
    is_first_turn: bool


class Release(NamedTuple):
    """A prefix that the operator declares."""

    name: str
    token_ids: list[int]
    requests: list[Json]
    """What `safekv declare` would send for its rows."""


class Log:
    """Reads both files at once, so that a bad row is refused before an engine has started."""

    def __init__(self, traffic: Path, declared: Path, limit: int | None = None) -> None:
        """With a `limit`, only so many of the earliest requests are kept."""
        self._requests = sorted(_timed(traffic, untimed=inf), key=lambda one: one[0])[:limit]
        self._runs: dict[str, list[tuple[float, Request]]] = {}
        for time, row in _timed(declared, untimed=-inf):
            self._runs.setdefault(row.name or declared.stem, []).append((time, row))
        if not any(_is_first_turn(request) for _, request in self._requests):
            raise UserError(f"{traffic} holds no first turn: every chat has a reply in it")

    def events(self, tokenize: Tokenize) -> tuple[list[Arrival | Release], list[BadRow]]:
        """A name is declared at the time of its last row, unless no request comes after that.

        Also returns why the engine refused some requests and names. They are left out, since
        they would reach no cache in service either.
        """
        timed: list[tuple[float, Arrival | Release]] = []
        refusals: list[BadRow] = []
        for name, runs in self._runs.items():
            time, rows = max(time for time, _ in runs), [row for _, row in runs]
            try:
                if time <= self._requests[-1][0]:
                    timed.append(
                        (time, Release(name, declared_tokens(rows, tokenize), heads(rows)))
                    )
            except BadRow as refusal:
                refusals.append(refusal)
        for time, request in self._requests:
            tenant = request.tenant or f"row {request.id}"
            try:
                timed.append((time, Arrival(tenant, tokenize(request), _is_first_turn(request))))
            except BadRow as refusal:
                refusals.append(refusal)
        if not any(isinstance(event, Arrival) and event.is_first_turn for _, event in timed):
            raise UserError(f"the engine takes no first turn of the log; {refusals[-1]}")
        return [event for _, event in sorted(timed, key=lambda one: one[0])], refusals


def make_up(folder: Path, num_requests: int) -> tuple[Path, Path]:
    """Writes the first turns of three clients' tenants, and the operator's runs of each release."""
    draw, questions = Random(0), load_texts().questions
    systems: dict[tuple[int, int], str] = {}
    for client, num_chars in enumerate(_HEAD_CHARS):
        kept = f"You are client {client}. {clean_text(draw, num_chars * 2 // 3)}"
        systems |= {(client, n): f"{kept} {clean_text(draw, num_chars // 3)}" for n in (0, 1)}

    def row(tenant: str, client: int, release: int, second: float) -> dict[str, Any]:
        system = f"{systems[client, release]}\nWorking folder: /home/{tenant}"
        turns = {"system": system, "user": draw.choice(questions)}
        messages = [{"role": role, "content": content} for role, content in turns.items()]
        return {"tenant": tenant, "timestamp": _START + second, "messages": messages}

    half = num_requests / 2
    numbers = draw.choices(range(num_requests // _REQUESTS_PER_TENANT), k=num_requests)
    logs = {
        folder / "traffic.jsonl": [
            row(f"t{number}", number % len(_HEAD_CHARS), int(second >= half), second)
            for second, number in enumerate(numbers)
        ],
        folder / "releases.jsonl": [
            {"name": f"client{client}@{release}", **row(home, client, release, release * half)}
            for client, release in systems
            for home in "ab"
        ],
    }
    for path, rows in logs.items():
        path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    traffic, releases = logs
    return traffic, releases


def _timed(path: Path, untimed: float) -> list[tuple[float, Request]]:
    requests, clock = read_requests(path), Clock()
    for request in requests:
        clock.add(request)
    times = (untimed if time is None else time for time in clock.seconds())
    return list(zip(times, requests, strict=True))


def _is_first_turn(request: Request) -> bool:
    return all(message["role"] != "assistant" for message in request.messages)
