"""Asks a running engine for the tokens that it makes of a request.

vLLM's `/render` routes do that for every API, but only under `--enable-scale-out`. Without them,
`/tokenize` serves completions and most chats. Other chats and Responses requests are run for one
output token, and return their prompt. Anthropic's API has neither, so it is converted to a chat.
"""

import json
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector
from urllib.request import Request as HttpRequest

from safekv.errors import UserError
from safekv.request_log.apis import as_chat, convert
from safekv.request_log.request import BadRow, Json, Request

ROUTES = {
    "chat": "/v1/chat/completions",
    "completions": "/v1/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
}
# Only the fields that shape a prompt are sent: others could store, stream or transfer something.
PROMPT_FIELDS = (
    *("messages", "system", "input", "instructions", "prompt", "documents", "tools", "tool_choice"),
    *("reasoning", "reasoning_effort", "thinking", "output_config", "response_format", "text"),
    *("chat_template_kwargs", "add_generation_prompt", "continue_final_message"),
    *("add_special_tokens", "parallel_tool_calls"),
)
_NO_SUCH_ROUTE = (403, 404, 405, 501)
_UNSTORED = {"store": False}
_TIMEOUT_SECONDS = 300


class Engine:
    """A blocking client. A refused request raises `BadRow`, and other failures `UserError`."""

    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        """`model` chooses among the served models. Any other name stands for the first of them."""
        if not re.fullmatch(r"https?://[^\s@?#]+", url):
            raise UserError("give the engine's address as http://HOST:PORT")
        self.url = url.rstrip("/").removesuffix("/v1")
        self.routes = Counter[str]()
        """How many requests each route has made tokens of."""
        self._model, self._missing = model, set[str]()
        self._headers = {"Content-Type": "application/json"}
        self._headers |= {"Authorization": f"Bearer {api_key.strip()}"} if api_key else {}
        self._salt = secrets.token_hex(16)  # To a hook it is foreign, so nothing is lent.
        # These two handlers alone: no proxy or redirect takes the prompts and the key elsewhere.
        self._opener = OpenerDirector()
        self._opener.add_handler(HTTPHandler())
        self._opener.add_handler(HTTPSHandler())

    @cached_property
    def model(self) -> Json:
        """The model's entry in `/v1/models`: `id` is its served name, and `root` its source."""
        try:
            models = self._call("/v1/models", None)["data"]
            return dict(next((one for one in models if one["id"] == self._model), models[0]))
        except (LookupError, TypeError):
            raise UserError(f"{self.url} lists no model; is it the engine's address?") from None

    def token_ids(self, request: Request | Json) -> list[int]:
        """The prompt of a request or of its body, up to its first image, sound or file."""
        if isinstance(request, dict):
            request = convert(dict(request))[0]
        if isinstance(request.prompt, list):
            return request.prompt
        # The engine would fetch the media that a body links to, so such a body is never sent.
        is_as_sent = request.body is not None and not request.has_media
        api = request.api if is_as_sent else "chat"
        body = request.body if request.body and is_as_sent else as_chat(request)
        body = {key: body[key] for key in PROMPT_FIELDS if body.get(key) is not None}
        try:
            return self._token_ids(request, api, body | {"model": self.model["id"]})
        except ValueError as error:
            raise BadRow(request.place, error) from None
        except (LookupError, TypeError):
            raise UserError(f"{self.url} gives no tokens; give the engine's own address") from None

    def text(self, token_ids: Sequence[int]) -> str:
        body = {"model": self.model["id"], "tokens": list(token_ids), "skip_special_tokens": False}
        try:
            answer = self._call("/detokenize", body)
            return str(answer["prompt"] if "prompt" in answer else answer["text"])
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self.url} does not turn tokens into text at /detokenize") from None

    def _token_ids(self, request: Request, api: str, body: Json, note: str = "") -> list[int]:
        route = ROUTES[api]
        limited = body | {"max_output_tokens" if api == "responses" else "max_tokens": 1}
        if answer := self._call(f"{route}/render", limited):
            answer = answer[0] if api == "completions" else answer
            return self._counted(f"{route}/render{note}", answer["token_ids"])
        if api == "responses" or (api == "chat" and self._is_beyond_tokenize(body)):
            asks = "enable_response_messages" if api == "responses" else "return_token_ids"
            answer = self._call(route, limited | {asks: True, "cache_salt": self._salt} | _UNSTORED)
            with suppress(LookupError, TypeError):
                is_chat = api == "chat"
                ids = (
                    answer["prompt_token_ids"] if is_chat else answer["input_messages"][0]["tokens"]
                )
                return self._counted(route + note, list(ids))
            self._missing.add(route)  # SGLang, or gpt-oss's Responses on vLLM.
        if api in ("chat", "completions"):
            return self._counted(f"/tokenize{note}", self._call("/tokenize", body)["tokens"])
        chat = as_chat(request) | {"model": body["model"]}
        return self._token_ids(request, "chat", chat, ", converted to a chat")

    def _is_beyond_tokenize(self, body: Json) -> bool:
        """Whether vLLM 0.32's `/tokenize` would render this chat otherwise than its chat route."""
        return (
            not body.keys().isdisjoint(("reasoning_effort", "documents", "response_format"))
            or any("reasoning_content" in message for message in body["messages"])
            or "gpt-oss" in str(self.model.get("root")).lower()
        )

    def _counted(self, route: str, token_ids: list[int]) -> list[int]:
        self.routes[route] += 1
        return list(token_ids)

    def _call(self, route: str, body: Json | None) -> Any:
        """The answer, or None if there is no such route. A refusal of the body is a ValueError."""
        if route in self._missing:
            return None
        data = None if body is None else json.dumps(body).encode()
        try:
            call = HttpRequest(self.url + route, data, self._headers)
            with self._opener.open(call, timeout=_TIMEOUT_SECONDS) as reply:
                status, text = reply.status, reply.read()
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(getattr(error, "reason", error), "strerror", None)
            raise UserError(f"no engine answers at {self.url}: {cause or 'no reply'}") from None
        if status in _NO_SUCH_ROUTE:
            self._missing.add(route)
            return None
        if status == 401:
            raise UserError(f"{self.url} refuses the API key, or needs one")
        if body is not None and status in (400, 413, 422, 500):
            raise ValueError(f"the engine refuses it with status {status}: {_cause(text)}")
        with suppress(ValueError):
            if status == 200:
                return json.loads(text)
        raise UserError(f"{self.url}{route} answers with status {status}, and not as an engine")


def _cause(reply: bytes) -> str:
    """The opening of the engine's message. What follows a colon or a bracket may quote the body."""
    try:
        answer = json.loads(reply)
        message = answer.get("error", answer)["message"]
        return re.split(r"[:\[{\n]", message)[0][:200]
    except (ValueError, LookupError, TypeError, AttributeError):
        return "it gives no reason"
