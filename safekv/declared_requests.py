"""What the detector needs to know of a declared request: its head, and how to ask an engine."""

import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import msgspec

from safekv.errors import UserError
from safekv.gateway.settings import GatewaySettings, Upstream
from safekv.request_log.apis import as_chat, convert
from safekv.request_log.declarations import _with_other_questions
from safekv.request_log.engine import _PROMPT_FIELDS, _ROUTES, Engine
from safekv.request_log.renderer import _NOT_VARIABLES, as_sent, well_formed
from safekv.request_log.request import BadRow, Json, Request
from serving_hooks.templates import BOUNDARY, Template

MAX_HEADS = 100
_CONNECT_SECONDS = 5
_TURN_OPTIONS = ("add_generation_prompt", "continue_final_message")


def heads(rows: Sequence[Request]) -> list[Json]:
    """Bodies whose prompts part where these rows' declaration ends. Each has a made-up question.

    So no row's own question is stored, and rows that differ in nothing else count as one.
    """
    texts = dict.fromkeys(
        well_formed(json.dumps(_prompt_fields(one), ensure_ascii=False)) for one in _asking(rows)
    )
    if len(texts) > MAX_HEADS:
        problem = f"the rows of its name differ in over {MAX_HEADS} ways before their question"
        raise BadRow(rows[0].place, f"{problem}; give a few of them")
    # The marker is no part of a real request, so two fillings make the prompts part there.
    filled = dict.fromkeys(text.replace(BOUNDARY, filling) for text in texts for filling in "a漢")
    return list(map(json.loads, filled))


def _asking(rows: Sequence[Request]) -> Iterator[Request]:
    is_single, shortest = len(rows) == 1, min(rows, key=lambda row: len(row.messages))
    for row in rows:
        if isinstance(row.prompt, list):
            raise BadRow(row.place, "token ids cannot be declared; give the prompt as text")
        if not row.is_chat:
            yield row
            continue
        first, second = _with_other_questions(row, is_single)
        if is_single and len(first.messages) == 1 and not first.tools:
            raise BadRow(row.place, "it has no system prompt and no tools to declare")
        yield from (first, second) if row is shortest else (first,)


def _prompt_fields(request: Request) -> Json:
    if not request.is_chat:
        rest = {key: value for key, value in (request.body or {}).items() if key != "text"}
        request = replace(request, body=rest | {"prompt": request.prompt})
    body = request.body if request.body and not request.has_media else as_chat(request)
    return {key: body[key] for key in _PROMPT_FIELDS if body.get(key) is not None}


class GatewayApi:
    """Asks the engines that the gateway's settings name."""

    def __init__(self, gateway: GatewaySettings) -> None:
        names = [""] if gateway.upstream else list(gateway.upstreams)
        self._upstreams = {name: one for name in names if (one := gateway.upstream_of(name))}

    def heads(self, bodies: list[Json]) -> list[Json]:
        try:
            rows = [
                replace(request, place=f"request {number}")
                for number, body in enumerate(bodies, 1)
                for request in convert(dict(body))
            ]
            return heads(rows)
        except UserError as error:
            raise ValueError(error) from None

    def tokenize(self, model: str, bodies: list[Json], salt: str) -> list[list[int] | None] | None:
        if not self._upstreams:
            return None
        try:
            engine = self._engine_of(model, salt)
            return [engine.token_ids(body) or None for body in bodies]
        except BadRow as error:
            raise ValueError(str(error).partition(": ")[2]) from None
        except UserError as error:
            raise ConnectionError(error) from None

    def as_template(self, body: Json) -> Template:
        request, fields = convert(dict(body))[0], dict[str, object](name="the request")
        options = {
            name: value
            for name, value in request.template_options.items()
            if not (name in _TURN_OPTIONS or _NOT_VARIABLES.fullmatch(name))
        }
        if request.is_chat:
            fields |= {
                "messages": list(map(as_sent, request.messages)),
                "tools": request.tools or [],
                "chat_template_kwargs": options,
            }
        else:
            fields["text"] = request.prompt
        try:
            return msgspec.convert(fields, Template)
        except msgspec.ValidationError as error:
            raise ValueError(error) from None

    def _engine_of(self, model: str, salt: str) -> "_HookedEngine":
        """The upstream that serves this model, which a hook names as it was loaded."""
        failures = []
        for name, upstream in self._upstreams.items():
            try:
                engine = _HookedEngine(upstream, salt)
                # Behind one address there may be no other model, whatever it is listed as.
                if engine.choose(model, name) or len(self._upstreams) == 1:
                    return engine
            except UserError as error:
                failures.append(error)
        raise failures[0] if failures else UserError(f"gateway.upstreams has no engine of {model}")


class _HookedEngine(Engine):
    """Where no route gives a request's tokens, it is run, and its hook reports them."""

    def __init__(self, upstream: Upstream, salt: str) -> None:
        super().__init__(upstream.url, upstream.plain_key)
        self._salt, self._is_chosen = salt, False
        address = urlsplit(self.url)
        port = address.port or (443 if address.scheme == "https" else 80)
        try:  # A network policy drops packets, and a request would wait minutes for that.
            socket.create_connection((address.hostname, port), _CONNECT_SECONDS).close()
        except OSError as error:
            cause = error.strerror or "no reply"
            raise UserError(f"no engine answers at {self.url}: {cause}") from None

    def choose(self, model: str, served_name: str) -> bool:
        """Returns whether it lists the model. If not, only a hook's report shows whose they are."""
        self._model = served_name
        with suppress(LookupError, TypeError):
            for one in self._call("/v1/models", None)["data"]:
                if served_name in ("", one["id"]) and model in (one["id"], one.get("root")):
                    self.model, self._is_chosen = one, True
                    break
        return self._is_chosen

    def _token_ids(self, request: Request, api: str, body: Json, note: str = "") -> list[int]:
        """Empty if the hook reports them."""
        route = _ROUTES[api]
        limited = body | {"max_output_tokens" if api == "responses" else "max_tokens": 1}
        if self._is_chosen:
            if answer := self._call(f"{route}/render", limited):
                return list((answer[0] if api == "completions" else answer)["token_ids"])
            if api == "completions" or (api == "chat" and not self._is_beyond_tokenize(body)):
                with suppress(ValueError, LookupError, TypeError):
                    return list(self._call("/tokenize", body)["tokens"])
        unstored = {"store": False} if api == "responses" else {}
        if self._call(route, limited | unstored | {"cache_salt": self._salt}) is None:
            raise ValueError(f"the engine does not serve {route}")
        return []
