"""The messages between a hook and the detector. docs/wire.md describes the protocol.

A frame is the msgpack array `[version, message]`. Messages are maps, and readers skip fields that
they do not know, so a new field with a default needs no new version.
"""

from enum import StrEnum
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from serving_hooks.blocks import BYTES_PER_TOKEN, Model
from serving_hooks.templates import Template

VERSION = 2
MAX_FRAME_BYTES = 16 * 2**20
MAX_PROMPT_TOKENS = 2**17
MAX_BLOCKS_PER_GRANT = 64
"""One entry of an engine's index keeps its whole grant alive, so grants are kept short."""

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(max_length=128)]
Hash = Annotated[bytes, Meta(min_length=1, max_length=64)]
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Reason = Annotated[str, Meta(max_length=1024)]
Tokens = Annotated[bytes, Meta(max_length=MAX_PROMPT_TOKENS * BYTES_PER_TOKEN)]


class WireError(ValueError):
    """A frame was refused. The message never quotes it."""


class VersionError(WireError):
    pass


class Mode(StrEnum):
    """In order of strictness."""

    LIVE = "live"
    SHADOW = "shadow"
    """Serve each tenant from its own blocks, and count what sharing would have saved."""
    OFF = "off"
    """The kill switch: nothing is lent, and no text leaves the engine."""

    def or_stricter(self, other: "Mode") -> "Mode":
        return max(self, other, key=list(Mode).index)


class Report(Struct, frozen=True, tag=str.lower):
    """From an engine to the detector."""

    boot: Name
    """Random, and new each time the engine starts."""


class Hello(Report, frozen=True):
    """The greeting and the heartbeat."""

    epoch: Count
    """Goes up each time the engine empties its index."""
    sent_at: Seconds
    """On the engine's own clock. A lease counts from here, so a late `Renew` buys no time."""
    name: Name
    model: Model
    load: Annotated[float, Meta(ge=0, le=1)]
    counters: Annotated[dict[Name, Count], Meta(max_length=64)]
    uptime: Seconds = 0
    isolated_because: Reason = ""
    """Why this engine lends no promoted block. Empty if it does."""
    needs_seeds: bool = False
    """A voter's copy may lack the window or state that a borrower needs at the boundary."""
    declared_stamp: Name = ""
    """Changes when the engine's declared prefixes may have."""


class Pieces(Report, frozen=True):
    """The answer to `AskPieces`: each token's bytes."""

    pieces: list[bytes]


class Prefix(Struct, frozen=True):
    name: Name
    tokens: Tokens


class Rendered(Report, frozen=True):
    """The answer to `Render`: those prefixes and the engine's own, as its model sees them."""

    version: Name
    prefixes: list[Prefix]
    errors: list[Reason]


class Publish(Report, frozen=True):
    """One request's new private blocks, and where its own copy of each would be."""

    account: Name
    adapter: Annotated[str, Meta(max_length=4096)]
    tokens: Tokens
    keys: list[Hash]
    is_whole: bool
    """False if the prompt goes on past `tokens`, so that their end cannot be judged."""
    num_cached_blocks: Count
    borrowed_until: Count
    """The request has its own copy of the blocks from this one on."""
    id: Count = 0
    parent: Count = 0
    """An earlier request of this scope, with which this one shares its first `start` blocks."""
    start: Count = 0
    """`tokens` and `keys` begin after so many blocks."""
    age: Seconds = 0
    """Not 0 for a request that is sent again to a detector that has restarted."""

    def __post_init__(self) -> None:
        if len(self.tokens) % BYTES_PER_TOKEN:
            raise ValueError("a token is cut short")

    def __repr__(self) -> str:
        return f"Publish(account={self.account!r}, {len(self.keys)} blocks)"


class Loan(Struct, frozen=True):
    """A run of one account's blocks, served to another."""

    digest: Hash
    """The last block of the run."""
    num_blocks: Count
    lender: Name
    borrower: Name


class Reuse(Report, frozen=True):
    """What was served since the last heartbeat."""

    counts: list[tuple[Loan, Count]]
    """How often each loan was made."""
    usage: dict[Name, tuple[Count, Count, Count]] = {}
    """Each account's prompt tokens, and those from its own cache and from others'."""


class Order(Struct, frozen=True, tag=str.lower):
    """From the detector to one engine. It applies only right after the one numbered before it."""

    boot: Name
    epoch: Count
    stream: Name
    """Random, and new each time the detector starts counting."""
    sequence: Count


class AskPieces(Order, frozen=True):
    """The detector does not know this engine's vocabulary yet."""


class AskAgain(Order, frozen=True):
    """The detector no longer holds this request's parent, and wants all of the request."""

    id: Count


class Render(Order, frozen=True):
    """The prefixes that are declared at the detector, which has no chat template."""

    version: Name
    templates: list[Template]


class Declare(Order, frozen=True):
    """All declared prefixes, less what is demoted. It needs no lease."""

    prefixes: list[Tokens]


class Seed(Order, frozen=True):
    """Compute this promoted prefix, so that there is a copy to lend."""

    adapter: str
    tokens: Tokens


class Copy(Struct, frozen=True):
    creator: Name
    keys: list[Hash]


class Grant(Struct, frozen=True):
    """Consecutive blocks that may be lent. It replaces any earlier grant of them."""

    digests: Annotated[list[Hash], Meta(max_length=MAX_BLOCKS_PER_GRANT)]
    copies: list[Copy]
    barred: frozenset[Name]
    """Voters whose own vote is needed to reach `min_tenants`, and who therefore may not borrow."""

    def __post_init__(self) -> None:
        if any(len(copy.keys) != len(self.digests) for copy in self.copies):
            raise ValueError("a copy needs one key for each block")


class Promote(Order, frozen=True):
    grants: list[Grant]


class Demote(Order, frozen=True):
    digests: list[Hash]
    is_lapse: bool = False
    """The votes expired and nothing was found wrong, so a scope keeps what it has borrowed."""


class Renew(Order, frozen=True):
    """Extends the lease on all that the orders before it have left promoted."""

    hello_sent_at: Seconds
    lease_seconds: Seconds
    mode: Mode = Mode.LIVE
    """Unlike the lease, it holds until the next `Renew`."""
    suspended: frozenset[Name] = frozenset()
    """Accounts that may not borrow promoted blocks for now."""
    detector: Name = ""
    """Random, and new each time the detector starts with nothing held."""
    revision: Name = ""
    """Changes with the rules and with each demotion, either of which may cover a lapsed grant."""


AnyReport = Hello | Pieces | Rendered | Publish | Reuse
AnyOrder = AskPieces | AskAgain | Render | Declare | Seed | Promote | Demote | Renew
Message = TypeVar("Message")


def encode(message: Report | Order) -> bytes:
    return msgspec.msgpack.encode((VERSION, message))


class Reader(Generic[Message]):
    _envelope = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])

    def __init__(self, decoder: "msgspec.msgpack.Decoder[Message]") -> None:
        self._decoder = decoder

    def decode(self, frame: bytes) -> Message:
        if len(frame) > MAX_FRAME_BYTES:
            raise WireError(f"a frame is over the limit of {MAX_FRAME_BYTES:,} bytes")
        try:
            version, body = self._envelope.decode(frame)
            if version == VERSION:
                return self._decoder.decode(body)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            raise WireError("a frame is not a SafeKV message") from None
        raise VersionError(f"the peer speaks wire version {version}, and this side {VERSION}")


REPORTS: Reader[AnyReport] = Reader(msgspec.msgpack.Decoder(AnyReport))
ORDERS: Reader[AnyOrder] = Reader(msgspec.msgpack.Decoder(AnyOrder))
