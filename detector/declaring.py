"""Gets the tokens of each declared request from the engines, and keeps them current.

The engine's own API makes them. Where it cannot, the tokens that it made last stand. If there are
none, a hook renders the request with its tokenizer's chat template, which may differ.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from scheduler.core import Core
from scheduler.declarations import Requests, Tokens, tokenizer_of
from scheduler.engines import Engine
from serving_hooks import wire
from serving_hooks.blocks import pack_tokens, unpack_tokens
from serving_hooks.faults import describe_fault
from serving_hooks.scope import declaring_salt
from serving_hooks.templates import Template, common_start

Json = dict[str, Any]
Result = TypeVar("Result")

_POLL_SECONDS = 0.2
_REPORT_SECONDS = 30
_UNREACHABLE_SECONDS, _REFUSED_SECONDS = 10, 3600
"""The waits before another try. A refusal may have cost a prefill, and will most likely recur."""


class RequestApi(Protocol):
    """What is known of request bodies, and of the engines' HTTP addresses. Each call may block."""

    def heads(self, bodies: list[Json]) -> list[Json]:
        """Bodies whose common start is what these declare. Raises `ValueError` with the cause."""

    def tokenize(self, model: str, bodies: list[Json], salt: str) -> list[list[int] | None] | None:
        """Each body's tokens, or None where it was run under `salt` for its hook to report them.

        None if the settings name no engine. Raises `ConnectionError`, or else `ValueError`.
        """

    def as_template(self, body: Json) -> Template:
        """Raises `ValueError` with the cause."""


class _Try(NamedTuple):
    requests: Requests
    fleet: frozenset[tuple[str, str]]
    """Each engine's boot and date. A restart may bring another chat template."""
    retry_at: float


class RequestTokenizer:
    """One declaration at a time, so that it adds at most one request to the engines' load."""

    def __init__(self, core: Core, api: RequestApi) -> None:
        self._core = core
        self._api = api
        self._tries: dict[tuple[str, str], _Try] = {}
        self._reports: dict[tuple[str, str], asyncio.Queue[wire.Tokenized]] = {}

    def receive(self, peer: bytes, report: wire.AnyReport) -> None:
        """Keep the tokens that are awaited, and pass the other kinds of report on to the core."""
        engine = self._core.engines.by_boot.get(report.boot)
        if isinstance(report, wire.Tokenized) and engine and engine.peer == peer:
            if reports := self._reports.get((tokenizer_of(engine.model), report.salt)):
                reports.put_nowait(report)
        else:
            self._core.receive(peer, report)

    async def run(self, on_change: Callable[[], None]) -> None:
        while True:
            if await self.refresh_next():
                on_change()
            else:
                await asyncio.sleep(_POLL_SECONDS)

    async def refresh_next(self) -> bool:
        """Returns whether any tokens were due. Those that a model lacks come first."""
        due = list(self._due())
        if not due:
            return False
        engine, attempt = min(due, key=lambda one: bool(one[1].requests.tokens_for(one[0].model)))
        requests, key = attempt.requests, (attempt.requests.name, tokenizer_of(engine.model))
        made, error, seconds = None, "", math.inf
        try:
            made = await self._from_engine(engine, requests)
        except ConnectionError as failure:
            error, seconds = str(failure), _UNREACHABLE_SECONDS
        except ValueError as failure:
            error, seconds = str(failure), _REFUSED_SECONDS
        is_retry = key in self._tries and self._tries[key].fleet == attempt.fleet
        made = made or await self._without_engine(engine, requests, error, is_retry=is_retry)
        seconds = min(seconds, _REFUSED_SECONDS) if made.error else seconds
        self._tries[key] = attempt._replace(retry_at=self._core.clock() + seconds)
        self._core.set_tokens(requests, engine.model, made)
        return True

    def _due(self) -> Iterator[tuple[Engine, _Try]]:
        core, fleets = self._core, dict[str, list[Engine]]()
        for engine in core.engines:
            is_heard = core.clock() - engine.heard_at < core.settings.lease_seconds
            if is_heard and engine.rendered:
                fleets.setdefault(tokenizer_of(engine.model), []).append(engine)
        added = core.declarations.added
        self._tries = {k: one for k, one in self._tries.items() if added.get(k[0]) is one.requests}
        for tokenizer, engines in fleets.items():
            fleet = frozenset((one.hello.boot, one.hello.declared_stamp) for one in engines)
            for requests in core.declarations.requests:
                last = self._tries.get((requests.name, tokenizer))
                if not last or last.fleet != fleet or last.retry_at <= core.clock():
                    yield max(engines, key=lambda one: one.heard_at), _Try(requests, fleet, 0)

    async def _from_engine(self, engine: Engine, requests: Requests) -> Tokens | None:
        with self._expecting(engine) as (salt, reports):
            ask = partial(self._api.tokenize, engine.model.name, requests.bodies, salt)
            if (answers := await _in_thread(ask)) is None:
                return None
            prompts = [one if one is not None else await _next(reports) for one in answers]
            while not reports.empty():  # A router may have run one of them twice.
                prompts.append(await _next(reports))
        return Tokens(_common(prompts), "engine")

    async def _without_engine(
        self, engine: Engine, requests: Requests, error: str, *, is_retry: bool
    ) -> Tokens:
        """The tokens that stand, or else those of the hook's chat template."""
        old, prompts = requests.tokens_for(engine.model) or Tokens(b"", "template"), []
        if error and old.tokens and (is_retry or old.made_by == "engine"):
            return Tokens(old.tokens, old.made_by, error)
        try:
            with self._expecting(engine) as (salt, reports):
                for body in requests.bodies:
                    template = await _in_thread(partial(self._api.as_template, body))
                    self._core.ask(engine, wire.AskTokens, salt=salt, request=template)
                    prompts.append(await _next(reports))
            return Tokens(_common(prompts), "template", error)
        except ValueError as failure:
            return Tokens(old.tokens, old.made_by, error or str(failure))

    @contextmanager
    def _expecting(self, engine: Engine) -> Iterator[tuple[str, asyncio.Queue[wire.Tokenized]]]:
        """A new salt, and the reports under it from any engine of the same model."""
        key = tokenizer_of(engine.model), declaring_salt()
        self._reports[key] = asyncio.Queue()
        try:
            yield key[1], self._reports[key]
        finally:
            del self._reports[key]


def _common(prompts: Sequence[Sequence[int]]) -> bytes:
    if not (token_ids := common_start(prompts)):
        raise ValueError("its requests have no token in common")
    return pack_tokens(token_ids[: wire.MAX_PROMPT_TOKENS])


async def _next(reports: asyncio.Queue[wire.Tokenized]) -> Sequence[int]:
    try:
        report = await asyncio.wait_for(reports.get(), _REPORT_SECONDS)
    except TimeoutError:
        raise ValueError("no hook of this model has reported its tokens") from None
    if report.error:
        raise ValueError(report.error)
    return unpack_tokens(report.tokens)


async def _in_thread(call: Callable[[], Result]) -> Result:
    """Unlike `asyncio.to_thread`, a slow engine does not hold up the detector's exit."""
    future = Future[Result]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except (ConnectionError, ValueError) as error:
            future.set_exception(error)
        except Exception as error:
            # A stored request must not end the detector at each start.
            future.set_exception(ValueError(describe_fault(error)))

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
