"""What the core reports of its work. The safeguards and the views read these."""

from collections.abc import Mapping
from dataclasses import dataclass

from scheduler.request import Request
from serving_hooks import wire
from serving_hooks.blocks import Model


@dataclass(frozen=True, slots=True)
class Arrived:
    request: Request
    publish: wire.Publish


@dataclass(frozen=True, slots=True)
class Judged:
    """A tier has given a verdict on a request, or on one part of it."""

    request: Request
    tier: int
    num_chars: int


@dataclass(frozen=True, slots=True)
class Finished:
    """No tier will read more of this request."""

    request: Request
    is_shed: bool = False
    """It was dropped for lack of memory or time, before the tiers were done."""


@dataclass(frozen=True, slots=True)
class Promoted:
    """The blocks of `ids` from `start` on now have a quorum."""

    model: Model
    ids: bytes
    start: int
    voters: list[str]
    request: Request
    """The one whose vote completed it."""


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The blocks of `ids` from `start` on have lost their quorum."""

    model: Model
    ids: bytes
    start: int
    reason: str


@dataclass(frozen=True, slots=True)
class Served:
    """An engine's counters have grown by so much."""

    growth: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Lent:
    engine: wire.Hello
    loan: wire.Loan
    count: int


@dataclass(frozen=True, slots=True)
class Opened:
    """An engine has served prompts with these openings."""

    model: Model
    openings: list[wire.Opening]


@dataclass(frozen=True, slots=True)
class Noted:
    """An order of the operator's or a change of state, as the audit log is to have it."""

    kind: str
    fields: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class Counted:
    """A fault or an oddity that is only counted."""

    name: str


Event = (
    Arrived | Judged | Finished | Promoted | Withdrawn | Served | Lent | Opened | Noted | Counted
)
