"""Where an engine may send its KV events, which carry every tenant's tokens and salt."""

import socket
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

import psutil

_ALL_INTERFACES = ("*", "0.0.0.0", "::")


def check_endpoint(endpoint: str, trusted_network: str | None) -> None:
    """Raises `ValueError` if the endpoint reaches past this machine and the trusted network."""
    try:
        trusted = [ip_network(part.strip()) for part in (trusted_network or "").split(",") if part]
    except ValueError as error:
        raise ValueError(f"SAFEKV_TRUSTED_NETWORK: {error}") from None
    if endpoint.startswith(("ipc://", "inproc://")):
        return
    try:
        addresses = [ip_address(text.partition("%")[0]) for text in _addresses(endpoint)]
    except (OSError, ValueError):
        raise ValueError(f"the KV events' endpoint {endpoint} names no known address") from None
    for address in addresses:
        if not (address.is_loopback or any(address in network for network in trusted)):
            raise ValueError(
                f"KV events carry every tenant's tokens and salt in the clear, and {endpoint} "
                f"reaches {address}. Use an ipc:// or loopback endpoint, or name that network in "
                "SAFEKV_TRUSTED_NETWORK."
            )


def _addresses(endpoint: str) -> list[str]:
    host = urlsplit(endpoint).hostname
    if not host:
        raise ValueError
    if host not in _ALL_INTERFACES:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    # ZeroMQ takes `*` for IPv4 alone.
    families = {socket.AF_INET, socket.AF_INET6} if host == "::" else {socket.AF_INET}
    interfaces = psutil.net_if_addrs().values()
    return [own.address for each in interfaces for own in each if own.family in families]
