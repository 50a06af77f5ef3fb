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

VERSION = 3
MAX_FRAME_BYTES = 16 * 2**20
MAX_PROMPT_TOKENS = 2**17
MAX_UNSHARED_TOKENS = 16_384
"""How much of a voter's prompt, past what is shared already, goes to the detector."""
MAX_SHARED_PREFIXES = 1024
OPENING_LENGTHS: tuple[int, ...] = (*range(0, 2048, 64), *range(2048, 2**15 + 1, 256))
"""The tokens that an opening's first so many digests cover."""
DIGEST_BYTES = 8

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, Meta(max_length=128)]
PrefixId = Annotated[bytes, Meta(min_length=1, max_length=64)]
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


class Barrier(StrEnum):
    """Why a request shares nothing, whatever its policy."""

    FOREIGN_SALT = "foreign_salt"
    """It has no salt that a gateway or `derive_salt` made."""
    ADAPTER = "adapter"
    """It runs on a LoRA adapter, which may be unloaded or replaced while a seed is pinned."""
    EXTRA_KEY = "extra_key"
    """Its KV depends on more than its tokens, such as SGLang's `extra_key`."""

    @property
    def counter(self) -> str:
        return f"{self}_requests"


class Pinned(Struct, frozen=True, array_like=True):
    """How much of one shared prefix an engine lends."""

    tokens: Count
    planned_tokens: Count
    """What will be pinned once its seeds have run. The rest does not fit in the reserve."""


class Report(Struct, frozen=True, tag=str.lower):
    """From an engine to the detector."""

    boot: Name
    """Random, and new each time the engine starts."""


class Hello(Report, frozen=True):
    """The greeting and the heartbeat."""

    epoch: Count
    """Goes up each time the engine may have missed an order."""
    sent_at: Seconds
    """On the engine's own clock. A lease counts from here, so a late `Renew` buys no time."""
    name: Name
    model: Model
    load: Annotated[float, Meta(ge=0, le=1)]
    counters: Annotated[dict[Name, Count], Meta(max_length=64)]
    uptime: Seconds = 0
    isolated_because: Reason = ""
    """Why this engine lends no promoted block. Empty if it does."""
    mode: Mode = Mode.LIVE
    """The engine's own `SAFEKV_MODE`."""
    store: Name = ""
    """The id of the detector's state that it last obeyed. Another may lack its demotions."""
    pins: Annotated[dict[PrefixId, Pinned], Meta(max_length=MAX_SHARED_PREFIXES)] = {}
    """The shared prefixes that have room in its reserve."""
    planned: Count = 0
    """The serial of the listing that `pins` follows."""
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
    headers: list[Tokens] = []
    """What the chat template prints before a chat's first message, and so in every prompt."""


class Tokenized(Report, frozen=True):
    """A declared request's tokens: one that was run under `salt`, or the answer to `AskTokens`."""

    salt: Name
    tokens: Tokens
    error: Reason = ""

    def __repr__(self) -> str:
        return f"Tokenized(error={self.error!r})"


class Publish(Report, frozen=True):
    """The head of one voter's prompt, less what the detector has had from its scope."""

    id: Count
    account: Name
    tokens: Tokens
    is_whole: bool
    """False if the prompt goes on past `tokens`, so that their end cannot be judged."""
    num_lent_blocks: Count = 0
    """Where its loan ended, if it had one."""
    parent: Count = 0
    """An earlier prompt of this scope, with which this one shares its first `start` blocks."""
    start: Count = 0
    """`tokens` begin after so many blocks."""
    age: Seconds = 0
    """The seconds since it was first sent, if it is sent again."""

    def __post_init__(self) -> None:
        if len(self.tokens) % BYTES_PER_TOKEN:
            raise ValueError("a token is cut short")

    def __repr__(self) -> str:
        return f"Publish(account={self.account!r}, id={self.id})"


class Loan(Struct, frozen=True):
    """Pinned blocks of one shared prefix, served to one account."""

    prefix: PrefixId
    stop: Count
    """The block at which the loan ended."""
    num_blocks: Count
    """How many of those the borrower read. It had its own copy of the others."""
    borrower: Name


class Reuse(Report, frozen=True):
    """What was served since the last heartbeat."""

    counts: list[tuple[Loan, Count]]
    """How often each loan was made."""
    usage: dict[Name, tuple[Count, Count, Count]] = {}
    """Each account's prompt tokens, and those from its own cache and from seeds."""


class Opening(Struct, frozen=True, array_like=True):
    """The start of one prompt, with no text."""

    account: Name
    digests: Annotated[bytes, Meta(max_length=(len(OPENING_LENGTHS) - 1) * DIGEST_BYTES)]
    num_cached_tokens: Count
    num_lent_tokens: Count
    """Where its loan ended, if it had one."""

    def __post_init__(self) -> None:
        if not self.digests or len(self.digests) % DIGEST_BYTES:
            raise ValueError("a digest is cut short")


class Openings(Report, frozen=True):
    """Those of the latest prompts, under every policy but `isolated`."""

    openings: Annotated[list[Opening], Meta(max_length=1024)]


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


class AskTokens(Order, frozen=True):
    """A declared request that the engine's API cannot be asked about. It has no fields."""

    salt: Name
    request: Template


class Shared(Struct, frozen=True):
    """A prefix that may be lent."""

    id: PrefixId
    is_declared: bool
    """A declared prefix needs no lease."""
    tokens: Tokens = b""
    """Left out if the listing before this one had the same id."""

    def __repr__(self) -> str:
        return f"Shared({self.id.hex()})"


class Listing(Struct, frozen=True):
    """All that an engine may lend, in the order of their claims on its reserve."""

    shared: Annotated[list[Shared], Meta(max_length=MAX_SHARED_PREFIXES)]
    serial: Count = 0
    revision: Name = ""
    """Changes with each demotion and with the rules. Then no unlisted seed stays pinned."""


class Share(Order, frozen=True):
    """Promotes what is new in its listing and demotes what is missing, at one engine step."""

    listing: Listing


class Renew(Order, frozen=True):
    """Extends the lease on the promoted prefixes of the last listing."""

    hello_sent_at: Seconds
    lease_seconds: Seconds
    """With 0, the lease is not extended."""
    mode: Mode = Mode.LIVE
    """Unlike the lease, it holds until the next `Renew`."""
    suspended: frozenset[Name] = frozenset()
    """Accounts that may not borrow promoted blocks for now."""
    detector: Name = ""
    """Random, and new each time the detector starts."""
    store: Name = ""
    """The id of its state, which the engine obeys from now on."""
    opening_key: Annotated[bytes, Meta(max_length=64)] = b""
    """The key of the digests in `Openings`. It is new each time the detector starts."""


AnyReport = Hello | Pieces | Rendered | Tokenized | Publish | Reuse | Openings
AnyOrder = AskPieces | AskAgain | AskTokens | Render | Share | Renew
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
