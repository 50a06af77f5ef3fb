"""Streams the rows of a file: JSON Lines, JSON, CSV or plain text, gzipped or not."""

import csv
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from safekv.errors import UserError
from safekv.request_log.request import BadRow

MAX_ROW_CHARS = 256 * 2**20
"""A row is held in memory whole. So is a file of plain text, or one that is a single JSON value."""
PROMPT_KEYS = frozenset(
    ("messages", "prompt", "text", "input", "instructions", "body", "proxy_server_request")
)
_JSON_LINES = (".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_LINES_BEFORE_HEADER = 20
_NOT_UTF8 = "not valid UTF-8; save the file as UTF-8"


class Row(NamedTuple):
    id: object
    place: str
    value: Any


def read_rows(
    path: Path, on_progress: Callable[[int], object] | None = None
) -> Iterator[Row | BadRow]:
    """The suffix decides the format. Without a known one, the content does."""
    name = "stdin" if str(path) == "-" else str(path)
    is_gzip = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if is_gzip else path).suffix.lower()
    try:
        with nullcontext(sys.stdin.buffer) if name == "stdin" else path.open("rb") as file:
            raw: Any = gzip.GzipFile(fileobj=file) if is_gzip else file
            # Bad bytes are kept as surrogates, so that they spoil only their own row.
            text = io.TextIOWrapper(raw, "utf-8-sig", "surrogateescape", newline="")
            for row in _rows(_lines(text, name), name, suffix):
                yield row
                if on_progress and file.seekable():
                    on_progress(file.tell())
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def key_name(key: str) -> str:
    return "_".join(key.lower().split())


def _lines(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise BadRow(f"{name}:{number}", f"over the limit of {MAX_ROW_CHARS:,} characters")
        if number == 1 and "\0" in line:
            raise BadRow(name, f"{_NOT_UTF8}, or end its name in .gz if it is gzipped")
        yield line


def _rows(lines: Iterator[str], name: str, suffix: str) -> Iterable[Row | BadRow]:
    head = list(islice(lines, _LINES_BEFORE_HEADER))
    lines, first = chain(head, lines), next(filter(None, map(str.strip, head)), "")
    if suffix in _TABLES:
        return _table(lines, name, head)
    if _is_request(_parse(first)) or (suffix in _JSON_LINES and not first.endswith(("[", "{"))):
        return _json_lines(lines, name)
    # Two columns at least: a text may well open with the heading "Instructions".
    if (header := _find_header(head[:1])) and len(header.columns) > 1 and suffix != ".txt":
        return _table(lines, name, head)

    whole = _whole(lines, name)
    value, is_json = _parse(whole), suffix in (".json", *_JSON_LINES)
    if _is_request(value) or (is_json and not isinstance(value, ValueError)):
        return _items(value, 1, name)
    if first.startswith("{") and any(
        line.startswith("{") and _is_request(_parse(line)) for line in head
    ):
        return _json_lines(io.StringIO(whole, newline=""), name)
    if is_json and first:
        return [BadRow(f"{name}:{getattr(value, 'lineno', 1)}", _cause(value))]
    if not _is_utf8(whole):
        raise BadRow(name, _NOT_UTF8)
    return [] if is_json else [Row(name, name, {"text": whole})]


def _whole(lines: Iterable[str], name: str) -> str:
    whole = io.StringIO(newline="")
    for line in lines:
        whole.write(line)
        if whole.tell() > MAX_ROW_CHARS:
            raise BadRow(name, f"over the limit of {MAX_ROW_CHARS:,} characters; use JSON Lines")
    return whole.getvalue()


def _is_utf8(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _parse(text: str) -> Any:
    """The value, or the error in its place."""
    try:
        # Files that were joined keep their byte order marks.
        return json.loads(text.lstrip("\ufeff")) if _is_utf8(text) else ValueError(_NOT_UTF8)
    except json.JSONDecodeError as error:
        return error
    except (ValueError, RecursionError):
        return ValueError("not valid JSON: nested too deeply, or a number is too long")


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at column {error.colno}"
    return str(error)


def _keys(value: Any) -> set[str]:
    return set(map(key_name, value)) if isinstance(value, dict) else set()


def _unpaged(value: Any) -> Any:
    """LiteLLM's API returns a page of rows under `data`."""
    is_page = isinstance(value, dict) and isinstance(value.get("data"), list)
    return value["data"] if is_page and PROMPT_KEYS.isdisjoint(_keys(value)) else value


def _is_request(value: Any) -> bool:
    if isinstance(value := _unpaged(value), list):
        return any(_keys(item) & {"role", *PROMPT_KEYS} for item in value)
    return not PROMPT_KEYS.isdisjoint(_keys(value))


def _items(value: Any, number: int, place: str) -> list[Row]:
    if not isinstance(value := _unpaged(value), list):
        return [Row(number, place, value)]
    if value and "role" in _keys(value[0]):
        return [Row(number, place, {"messages": value})]
    return [Row(n, f"{place}: item {n}", item) for n, item in enumerate(value, 1)]


def _json_lines(lines: Iterable[str], name: str) -> Iterator[Row | BadRow]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            value, place = _parse(line.rstrip()), f"{name}:{number}"
            if isinstance(value, ValueError):
                yield BadRow(place, _cause(value))
            else:
                yield from _items(value, number, place)


class _Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]


def _find_header(head: list[str]) -> _Header | None:
    for number, line in enumerate(head, 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            if not PROMPT_KEYS.isdisjoint(columns := list(map(key_name, cells))):
                return _Header(number, separator, columns)
    return None


def _table(lines: Iterator[str], name: str, head: list[str]) -> Iterator[Row | BadRow]:
    if not (header := _find_header(head)):
        raise BadRow(name, "found no header with a column named `prompt`, `text` or `messages`")
    columns = [column or f"column_{n}" for n, column in enumerate(header.columns, 1)]
    if twice := [column for column in columns if columns.count(column) > 1]:
        raise BadRow(f"{name}:{header.line}", f"two columns are named {twice[0]!r}")
    csv.field_size_limit(MAX_ROW_CHARS)
    # A space belongs to the prompt, unless the header shows that all cells begin with one.
    is_spaced = f"{header.separator} " in head[header.line - 1]
    reader = csv.reader(
        islice(lines, header.line, None),
        delimiter=header.separator,
        skipinitialspace=is_spaced,
        strict=True,
    )
    while True:
        number = header.line + reader.line_num + 1
        place = f"{name}:{number}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield BadRow(place, "a quote is not closed, or a quote within a cell is not doubled")
            continue
        if not _is_utf8("".join(cells)):
            yield BadRow(place, _NOT_UTF8)
        elif "".join(cells[len(columns) :]).strip():
            yield BadRow(place, f"more cells than columns; quote those with {header.separator!r}")
        elif "".join(cells).strip() and list(map(key_name, cells[:99])) != header.columns:
            yield Row(number, place, {c: v for c, v in zip(columns, cells, strict=False) if v})
