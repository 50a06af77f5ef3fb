"""A hook's settings. Beside vLLM or SGLang each is a variable: `SAFEKV_` and its name."""

import os
import socket
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from serving_hooks import link_security
from serving_hooks.wire import Mode


class HookSettings(msgspec.Struct, frozen=True, kw_only=True):
    detector: str | None = None
    """The detector's ZeroMQ address. With none, only declared prefixes are shared."""
    link_key: str | None = None
    """What `safekv link-key` prints. Required unless the address is IPC or loopback."""
    declared: str | None = None
    """The path of the file that lists public prefixes."""
    mode: Mode = Mode.LIVE
    """The stricter of this and the detector's mode applies."""
    engine_name: Annotated[str, Meta(max_length=128)] = msgspec.field(
        default_factory=lambda: f"{socket.gethostname()[:100]}:{os.getpid()}"
    )
    """How this engine appears in the detector's status. By default its host and process id."""
    trusted_network: str | None = None
    """The networks, such as `10.0.0.0/8,fd00::/8`, that KV events may reach besides loopback."""
    reserve: Annotated[float, Meta(ge=0, le=0.9)] = 0.2
    """The share of the engine's KV pool that pinned prefixes may take. The rest are not lent."""
    max_queue_bytes: Annotated[int, Meta(ge=2**20)] = 32 * 2**20
    """The memory for voters' prompts that wait to be sent, and as much for those sent lately."""
    heartbeat_seconds: Annotated[float, Meta(ge=0.05, le=60)] = 1.0
    """How often the lease is renewed. Keep the lease at several times this."""

    def __post_init__(self) -> None:
        if self.detector:
            link_security.check_address(self.detector, has_key=bool(self.link_key))
        if self.link_key:
            link_security.EngineKey.parse(self.link_key)

    def __repr__(self) -> str:
        return f"HookSettings(detector={self.detector!r}, engine_name={self.engine_name!r})"

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "HookSettings":
        values = {}
        for field in msgspec.structs.fields(cls):
            variable = f"SAFEKV_{field.name.upper()}"
            if text := environment.get(variable, "").strip():
                text = text.lower() if field.type is Mode else text
                try:
                    values[field.name] = msgspec.convert(text, field.type, strict=False)
                except msgspec.ValidationError as error:
                    raise ValueError(f"{variable}: {error}") from None
        return cls(**values)
