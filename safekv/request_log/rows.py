"""Streams the rows of a file: JSON Lines, JSON, CSV or plain text, gzipped or not."""

import csv
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from safekv.errors import UserError
from safekv.request_log import spans
from safekv.request_log.request import BadRow

MAX_ROW_CHARS = 256 * 2**20
"""A row is held in memory whole. So is a file of plain text, or one that is a single JSON value."""
PROMPT_KEYS = frozenset(
    ("messages", "prompt", "text", "input", "instructions", "body", "proxy_server_request")
)
ID_KEYS = ("id", "custom_id", "request_id")
TENANT_KEYS = ("tenant", "tenant_id", "team_id", "user", "user_id", "userid")
TIME_KEYS = ("timestamp", "starttime", "start_time", "created_at", "created", "time", "date")
SUPPORTED = (
    "SafeKV reads OpenAI and Anthropic requests, batch files, LiteLLM's spend and callback logs,"
    " Langfuse's observations and OpenTelemetry's GenAI spans, as JSON Lines, JSON or CSV"
)

_PROMPT_COLUMNS = PROMPT_KEYS | {"gen_ai.input.messages", "attributes"}
_OTHER_COLUMNS = frozenset((*ID_KEYS, *TENANT_KEYS, *TIME_KEYS))
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SAMPLE_BYTES = 2**20
_LOG_LINE = re.compile(r".{0,60}\d:\d\d:\d\d")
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
            buffered = io.BufferedReader(raw, _SAMPLE_BYTES)
            # Bad bytes are kept as surrogates, so that they spoil only their own row.
            text = io.TextIOWrapper(buffered, _encoding(buffered.peek()), "surrogateescape", "")
            for row in _rows(_lines(text, name), name, suffix):
                yield row
                if on_progress and file.seekable():
                    on_progress(file.tell())
    except UnicodeError:
        raise BadRow(name, _NOT_UTF8) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def key_name(key: str) -> str:
    return "_".join(key.lower().split())


def _encoding(sample: bytes) -> str:
    """UTF-8 is not put to the library's guess, even with a few damaged bytes."""
    text = sample.decode(errors="replace")
    num_bad, num_wide = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    if "\0" not in text and 2 * num_bad <= num_wide:
        return "utf-8-sig"
    even = sample[: len(sample) // 2 * 2] if b"\0" in sample else sample
    found = charset_normalizer.from_bytes(even, cp_isolation=_ENCODINGS).best()
    return found.encoding if found else "utf-8-sig"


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
    records = [line for line in head if line.lstrip("\ufeff").startswith(("{", "[{"))]
    records = [line for line in records if not isinstance(_parse(line), ValueError)]
    is_json = suffix in (".json", *_JSON_LINES)
    opens_value = first.endswith(("[", "{"))
    if _is_request(_parse(first)) or (suffix in _JSON_LINES and not opens_value):
        return _json_lines(lines, name)
    if first.startswith(("{", "[{")) and not opens_value and (records[1:] or _has_request(records)):
        return _json_lines(lines, name)
    if not first.startswith(("{", "[")) and _is_table(head, suffix):
        return _table(lines, name, head)

    whole = _whole(lines, name)
    values = _parse(whole, several=True)
    if isinstance(values, ValueError):
        if is_json and first:
            return [BadRow(f"{name}:{getattr(values, 'lineno', 1)}", _cause(values))]
    # Only a file that is named as text may hold one prompt that is JSON.
    elif is_json or any(map(_is_request, values)) or (suffix != ".txt" and first[:1] in "{["):
        return [row for n, value in enumerate(values, 1) for row in _items(value, n, name)]
    if not _is_utf8(whole):
        raise BadRow(name, _NOT_UTF8)
    num_records = max(len(records), sum(bool(_LOG_LINE.match(line)) for line in head))
    if suffix != ".txt" and num_records > max(1, len(head) / 2):
        raise BadRow(name, f"a log of an unknown kind. {SUPPORTED}. Name a prompt's file .txt")
    return [] if is_json else [Row(name, name, {"text": whole})]


def _has_request(lines: list[str]) -> bool:
    return any(_is_request(_parse(line)) for line in lines)


def _is_table(head: list[str], suffix: str) -> bool:
    """A text may well open with "Instructions, in short", so one known word makes no header."""
    for number, separator, columns in _headers(head):
        if len(columns) < 2 or not all(re.fullmatch(r"[\w.()-]{0,40}", one) for one in columns):
            continue
        known = _OTHER_COLUMNS.intersection(columns), _PROMPT_COLUMNS.intersection(columns)
        has_rows = number == 1 and "".join(head[1:2]).count(separator) >= len(columns) - 1
        if all(known) or (any(known) and has_rows and (suffix, separator) != (".txt", ",")):
            return True
    return False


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


def _parse(text: str, *, several: bool = False) -> Any:
    """The value, or the error in its place. With `several`, a list of the values in a row."""
    if not _is_utf8(text):
        return ValueError(_NOT_UTF8)
    text = text.lstrip("\ufeff")  # Files that were joined keep their byte order marks.
    try:
        return list(_values(text)) if several else json.loads(text)
    except json.JSONDecodeError as error:
        return error
    except (ValueError, RecursionError):
        return ValueError("not valid JSON: nested too deeply, or a number is too long")


def _values(text: str) -> Iterator[Any]:
    """As `jq` and OpenTelemetry's console exporter print them."""
    decoder, end, visible = json.JSONDecoder(), 0, re.compile(r"\S")
    while start := visible.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        yield value


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON at column {error.colno}"
    return str(error)


def _keys(value: Any) -> set[str]:
    return set(map(key_name, value)) if isinstance(value, dict) else set()


def _unpaged(value: Any) -> Any:
    """The APIs of LiteLLM and Langfuse return a page of rows under `data`. OTLP nests them."""
    if isinstance(value, dict) and (records := spans.unbatched(value)) is not None:
        return records
    is_page = isinstance(value, dict) and isinstance(value.get("data"), list)
    return value["data"] if is_page and PROMPT_KEYS.isdisjoint(_keys(value)) else value


def _is_request(value: Any) -> bool:
    if isinstance(value := _unpaged(value), list):
        return any(_keys(item) & {"role", "resource", *PROMPT_KEYS} for item in value)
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


def _headers(head: list[str]) -> Iterator[_Header]:
    """Each way to read one of the first lines as a header."""
    for number, line in enumerate(head, 1):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:4096]], delimiter=separator, skipinitialspace=True), [])
            yield _Header(number, separator, list(map(key_name, cells)))


def _table(lines: Iterator[str], name: str, head: list[str]) -> Iterator[Row | BadRow]:
    headers = (one for one in _headers(head) if _PROMPT_COLUMNS.intersection(one.columns))
    if not (header := next(headers, None)):
        cause = "found no header with a column named `prompt`, `text`, `input` or `messages`"
        raise BadRow(name, f"{cause}. {SUPPORTED}")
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
