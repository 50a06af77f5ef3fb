"""Reads a log's times. What `46094` or `01/02/2026` means shows only in the log's other times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from dateutil import parser

_NUMBER = re.compile(r"[0-9]{1,20}([.,][0-9]*)?")
_COMPACT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?")
_DAY_OR_MONTH = re.compile(r"(?:[^\W\d]+,? )?(\d\d?)([-/.]) ?\d\d?\2")
_LATEST_SECONDS = 10**11
_SERIAL_1970, _SERIAL_2000, _SERIAL_2100 = 25569, 36526, 73051
"""Spreadsheets count days since the end of 1899."""


class Readings(NamedTuple):
    """Seconds since 1970 under each convention, or None where the time does not fit it."""

    serial: float | None
    month_first: float | None
    day_first: float | None


def readings(value: object) -> Readings:
    """A time without a zone is taken as UTC. Raises `ValueError` if no convention fits."""
    text = str(value).strip()
    if _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text):
        number = float(text.replace(",", "."))
        is_serial = _SERIAL_2000 <= number < _SERIAL_2100
        while number > _LATEST_SECONDS:  # Milliseconds, or a smaller unit.
            number /= 1000
        return Readings((number - _SERIAL_1970) * 86400 if is_serial else None, number, number)
    by_month = by_day = _parsed(text, is_day_first=False)
    if start := _DAY_OR_MONTH.match(text):
        # dateutil swaps the two where it must. Dates with dots have the day first everywhere.
        by_day = _parsed(text, is_day_first=True)
        by_day = by_day if by_day and by_day.day == int(start[1]) else None
        is_month = by_month and by_month.month == int(start[1]) and not (start[2] == "." and by_day)
        by_month = by_month if is_month else None
    if not (by_month or by_day):
        expected = "write it as 2026-03-01T10:00:00Z, or as seconds since 1970"
        raise ValueError(f"cannot read the time {text[:40]!r}; {expected}")
    return Readings(None, *(time.timestamp() if time else None for time in (by_month, by_day)))


def settle(times: Sequence[Readings]) -> list[float]:
    """The times under the one convention that fits all. Raises `ValueError` if none or two do."""
    serial, by_month, by_day = (
        [one[n] for one in times if one[n] is not None] for n in range(len(Readings._fields))
    )
    fitting = [some for some in (by_month, by_day) if len(some) == len(times)]
    if len(serial) == len(times):
        fitting = [serial]
    if not fitting or fitting[0] != fitting[-1]:
        raise ValueError(
            "the log's dates do not show whether the day or the month comes first;"
            " save them as 2026-03-01 10:00"
        )
    return [time or 0.0 for time in fitting[0]]


def _parsed(text: str, *, is_day_first: bool) -> datetime | None:
    with suppress(ValueError):
        time = datetime.fromisoformat(text)  # Most logs, and thirty times as fast.
        return time.replace(tzinfo=time.tzinfo or UTC)
    with suppress(ValueError, ArithmeticError):
        # dateutil takes a missing year, month or day from `default`, so two must agree.
        one, other = (
            parser.parse(text[:64], default=day, dayfirst=is_day_first, tzinfos=lambda _, s: s or 0)
            for day in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        )
        return one if one == other else None
    return None
