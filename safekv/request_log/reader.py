"""Streams the requests of a log, each with its tenant and its time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from safekv.errors import UserError
from safekv.request_log.apis import convert
from safekv.request_log.exports import entries, first, lower_case
from safekv.request_log.request import BadRow, Json, Request
from safekv.request_log.rows import ID_KEYS, SUPPORTED, TIME_KEYS, Row, key_name, read_rows

_MAX_BAD_OPENING = 10_000


def read_requests(path: Path) -> list[Request]:
    """All requests of a small file. The first bad row is an error, and so is an empty file."""
    requests = []
    for request in read_log(path):
        if isinstance(request, BadRow):
            raise request
        requests.append(request)
    return requests


def read_log(
    path: Path,
    tenant_field: str | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Iterator[Request | BadRow]:
    """Streams a file of any size. `on_progress` is told how many of its bytes have been read.

    Bad rows are held back until a good one comes, so that a log with none is refused only once.
    """
    rows = (one for row in read_rows(path, on_progress) for one in _read(row, tenant_field))
    opening: list[BadRow] = []
    for row in rows:
        if isinstance(row, Request):
            yield from opening
            yield row
            yield from rows
            return
        opening.append(row)
        if len(opening) == _MAX_BAD_OPENING:
            break
    if opening:
        others = f", and the next {len(opening) - 1:,} rows fail too" if opening[1:] else ""
        raise UserError(f"{opening[0]}{others}. {SUPPORTED}")
    raise UserError(f"{path} holds no request. {SUPPORTED}")


def _read(row: Row | BadRow, tenant_field: str | None) -> list[Request | BadRow]:
    if isinstance(row, BadRow):
        return [row]
    try:
        return list(_requests(row, tenant_field))
    except ValueError as error:
        return [BadRow(row.place, error)]
    except RecursionError:
        return [BadRow(row.place, "nested too deeply")]


def _requests(row: Row, tenant_field: str | None) -> Iterator[Request]:
    for body, fields, tenant in entries(row.value):
        tenant = _at_path(fields, tenant_field) if tenant_field else tenant
        if isinstance(tenant, dict | list):
            raise ValueError("the tenant should be a name or a number")
        requests = convert(body)
        row_id = row.id if (own_id := first(fields, ID_KEYS)) is None else own_id
        for number, request in enumerate(requests):
            yield replace(
                request,
                id=row_id if len(requests) == 1 else f"{row_id}/{number}",
                place=row.place,
                name=str(fields.get("name") or "").strip() or None,
                tenant=None if tenant is None else str(tenant).strip(),
                timestamp=_time(fields),
            )


def _time(fields: Json) -> Any:
    time = first(fields, TIME_KEYS)
    is_in_two_columns = fields.get("date") and time == fields.get("time") and ":" in str(time)[:3]
    return f"{fields['date']} {time}" if is_in_two_columns else time


def _at_path(value: Any, path: str) -> Any:
    """A key may itself have dots in it, as a span's attributes do."""
    rest = key_name(path)
    while rest and isinstance(value, dict):
        fields = lower_case(value)
        key, _, rest = (rest, "", "") if rest in fields else rest.partition(".")
        value = fields.get(key)
    if rest or value in (None, ""):
        raise ValueError(f"no tenant under `{path}`")
    return value
