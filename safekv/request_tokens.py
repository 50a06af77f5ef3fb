"""Tokenizes, for the detector, a request that an operator has pasted into the dashboard."""

import json
import re
from functools import lru_cache

from safekv.errors import UserError
from safekv.request_log import Renderer, Request
from safekv.request_log.apis import convert

_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["\'“}]')
_JSON_WITHIN = re.compile(r'"messages"\s*:\s*\[')
_renderer = lru_cache(maxsize=4)(Renderer)


def tokenize(model: str, text: str) -> list[int]:
    """The first call for a model loads its tokenizer. Raises `ValueError` with the cause."""
    request, renderer = _parse(text.removeprefix("\ufeff")), _renderer(model)
    try:
        _ = renderer.tokenizer
    except (UserError, ImportError) as error:
        raise ValueError(
            f"the detector cannot tokenize for {model}: {error}. Run `safekv explain FILE --live`"
            " where the model's files are"
        ) from None
    try:
        if token_ids := renderer.token_ids(request):
            return token_ids
    except UserError as error:
        raise ValueError(error) from None
    raise ValueError("the request has no text")


def _parse(text: str) -> Request:
    try:
        body = json.loads(text) if _JSON_START.match(text) else _as_system_prompt(text)
        requests = convert({"messages": body} if isinstance(body, list) else body)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise ValueError("the request is nested too deeply") from None
    if len(requests) > 1:
        raise ValueError(f"the request holds {len(requests):,} prompts; give one")
    return requests[0]


def _as_system_prompt(text: str) -> list[dict[str, str]]:
    if _JSON_WITHIN.search(text):
        raise ValueError("this has other text before a request's JSON body; give the body alone")
    return [{"role": "system", "content": text}, {"role": "user", "content": ""}]
