"""Finds the request in each row of a log, with its tenant and its time."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from safekv.errors import UserError
from safekv.request_log.apis import convert
from safekv.request_log.request import BadRow, Json, Request, strings
from safekv.request_log.rows import Row, key_name, read_rows

_ID_KEYS = ("id", "custom_id", "request_id")
_TENANT_KEYS = ("tenant", "tenant_id", "team_id", "user", "user_id")
_TIME_KEYS = ("timestamp", "starttime", "start_time", "created_at", "created", "time")
_WRAPPERS = ("proxy_server_request", "body")
_JSON_CELLS = (*_WRAPPERS, "messages", "tools", "chat_template_kwargs", "metadata")
# These say who asked and what came back. No model reads them, and they often look private.
_NOT_PROMPT = frozenset(
    (
        *(*_ID_KEYS, *_TENANT_KEYS, *_TIME_KEYS),
        *("name", "model", "metadata", "cache_salt", "prompt_cache_key", "safety_identifier"),
        *("method", "url", "headers", "response", "usage", "api_key", "litellm_metadata"),
    )
)


def read_requests(path: Path) -> list[Request]:
    """All requests of a small file. The first bad row is an error, and so is an empty file."""
    requests = []
    for request in read_log(path):
        if isinstance(request, BadRow):
            raise request
        requests.append(request)
    if not requests:
        raise UserError(f"{path} holds no request")
    return requests


def read_log(
    path: Path,
    tenant_field: str | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Iterator[Request | BadRow]:
    """Streams a file of any size. `on_progress` is told how many of its bytes have been read."""
    for row in read_rows(path, on_progress):
        if isinstance(row, BadRow):
            yield row
            continue
        try:
            yield from _requests(row, tenant_field)
        except ValueError as error:
            yield BadRow(row.place, error)
        except RecursionError:
            yield BadRow(row.place, "nested too deeply")


def _requests(row: Row, tenant_field: str | None) -> list[Request]:
    if not isinstance(row.value, dict):
        raise ValueError("expected a JSON object")
    body = fields = _fields(row.value)
    is_litellm = "proxy_server_request" in fields or {"starttime", "spend"} <= fields.keys()
    if is_litellm:
        body = _litellm_request(fields)
    if isinstance(body.get("body"), dict):
        body = {key: body[key] for key in body if key != "body"} | _fields(body["body"])
    fields = body | fields

    row_id = _first(fields, _ID_KEYS)
    if tenant_field:
        tenant = _at_path(fields, tenant_field)
    else:
        # LiteLLM stores a hash of the key. In another log it could be the key itself.
        tenant = _first(fields, (*_TENANT_KEYS, "api_key") if is_litellm else _TENANT_KEYS)
    if isinstance(tenant, dict | list):
        raise ValueError("the tenant should be a name or a number")
    requests = convert({key: body[key] for key in body if key not in _NOT_PROMPT})
    row_id = row.id if row_id is None else row_id
    return [
        replace(
            request,
            id=row_id if len(requests) == 1 else f"{row_id}/{number}",
            place=row.place,
            name=str(fields.get("name") or "").strip() or None,
            tenant=None if tenant is None else str(tenant).strip(),
            timestamp=_first(fields, _TIME_KEYS),
        )
        for number, request in enumerate(requests)
    ]


def _fields(value: Json) -> Json:
    """Keys in lower case. Tables and databases hold nested JSON as text."""
    fields: Json = {}
    for key, item in value.items():
        if (name := key_name(key)) in fields:
            raise ValueError(f"two keys are named {name!r}")
        if name in _JSON_CELLS and isinstance(item, str) and item.lstrip().startswith(("[", "{")):
            try:
                item = json.loads(item)
            except ValueError:
                raise ValueError(f"`{name}` is not valid JSON") from None
        fields[name] = item
    return fields


def _litellm_request(fields: Json) -> Json:
    request = fields.get("proxy_server_request") or {"messages": fields.get("messages")}
    if not (isinstance(request, dict) and any(request.values())):
        raise ValueError("LiteLLM logged no prompt; turn on its `store_prompts_in_spend_logs`")
    for text in strings(request):
        if "litellm_truncated" in text:
            raise ValueError("LiteLLM cut this prompt; raise its MAX_STRING_LENGTH_PROMPT_IN_DB")
        if text == "redacted-by-litellm":
            raise ValueError("LiteLLM redacted this prompt")
    return _fields(request)


def _first(fields: Json, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def _at_path(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = _fields(value).get(key_name(key)) if isinstance(value, dict) else None
    if value in (None, ""):
        raise ValueError(f"no tenant under `{path}`")
    return value
