"""Which addresses the link may use in the clear, and its CURVE keys for all others.

The operator keeps one secret, at the detector. Both key pairs come from it. An engine gets its own
pair and the detector's public key, so that no engine can pose as the detector.
"""

import base64
import hmac
import ipaddress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import zmq
from zmq.utils import z85

_KEY_BYTES = 32


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_address(address: str, *, has_key: bool) -> None:
    if address.startswith("ipc://") and address != "ipc://":
        return
    try:
        parts = urlsplit(address)
        host = parts.hostname if parts.scheme == "tcp" and parts.port is not None else None
    except ValueError:
        host = None
    if not host:
        raise ValueError("the detector's address should read ipc://PATH or tcp://HOST:PORT")
    if not has_key and not is_loopback(host):
        raise ValueError(
            "prompts would cross the network in the clear: beyond loopback the detector needs "
            "`link_secret`, and each engine SAFEKV_LINK_KEY"
        )


@dataclass(frozen=True)
class EngineKey:
    """Keys are in Z85, as ZeroMQ takes them."""

    secret: bytes = field(repr=False)
    detector_public: bytes

    @classmethod
    def derive(cls, link_secret: str) -> "EngineKey":
        return cls(_derive(link_secret, b"engine"), zmq.curve_public(detector_key(link_secret)))

    @classmethod
    def parse(cls, text: str) -> "EngineKey":
        try:
            raw = base64.urlsafe_b64decode(text.strip() + "==")
        except ValueError:
            raw = b""
        if len(raw) != 2 * _KEY_BYTES:
            raise ValueError("SAFEKV_LINK_KEY should be what `safekv link-key` prints")
        return cls(_to_z85(raw[:_KEY_BYTES]), _to_z85(raw[_KEY_BYTES:]))

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret)

    def export(self) -> str:
        raw = z85.decode(self.secret + self.detector_public)
        return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def detector_key(link_secret: str) -> bytes:
    return _derive(link_secret, b"detector")


def _derive(link_secret: str, role: bytes) -> bytes:
    return _to_z85(hmac.digest(link_secret.encode(), b"safekv link v1 " + role, "sha256"))


def _to_z85(raw: bytes) -> bytes:
    return bytes(z85.encode(raw))
