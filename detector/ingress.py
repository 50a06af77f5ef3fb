"""The detector's end of the socket."""

import asyncio
import hmac
import logging
from collections import Counter
from collections.abc import Callable, Iterable

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator

from detector.settings import DetectorSettings
from serving_hooks import wire
from serving_hooks.link_security import EngineKey, detector_key

logger = logging.getLogger(__name__)

_FRAMES_PER_TURN = 32


class Ingress:
    def __init__(
        self,
        settings: DetectorSettings,
        on_report: Callable[[bytes, wire.AnyReport], None],
        events: Counter[str],
    ) -> None:
        self._on_report = on_report
        self._events = events
        self._context = zmq.asyncio.Context()
        self._authenticator: AsyncioAuthenticator | None = None
        self._socket = socket = self._context.socket(zmq.ROUTER)
        socket.ipv6 = "[" in settings.listen
        socket.maxmsgsize = wire.MAX_FRAME_BYTES
        socket.rcvhwm = 64
        if settings.link_secret:
            self._require_key(settings.link_secret.get_secret_value())
        try:
            socket.bind(settings.listen.replace("://localhost:", "://127.0.0.1:"))
        except zmq.ZMQError as error:
            self.close()
            cause = zmq.strerror(error.errno or 0)
            raise OSError(f"detector.listen: cannot bind {settings.listen}: {cause}") from None
        self.address = socket.getsockopt_string(zmq.LAST_ENDPOINT)
        # The same socket without futures, for the calls that never wait.
        self._direct: zmq.Socket[bytes] = zmq.Socket.shadow(socket.underlying)

    async def run(self, on_change: Callable[[], None]) -> None:
        while True:
            # A send can swallow the socket's one wake-up, so the wait is never long.
            await self._socket.poll(50)
            for _ in range(_FRAMES_PER_TURN):
                try:
                    peer, *frames = self._direct.recv_multipart(zmq.NOBLOCK)
                except zmq.Again:
                    break
                self._receive(peer, frames)
            on_change()
            await asyncio.sleep(0)

    def send(self, orders: Iterable[tuple[bytes, wire.Order]]) -> None:
        """An order that cannot be sent is dropped. The engine notices the gap, and starts over."""
        for peer, order in orders:
            self._direct.send_multipart([peer, wire.encode(order)], zmq.NOBLOCK)

    def close(self) -> None:
        if self._authenticator:
            self._authenticator.stop()
        self._context.destroy(linger=0)

    def callback(self, domain: str, public_key: bytes) -> bool:
        """ZeroMQ asks this of each peer that has completed the CURVE handshake."""
        if not (is_engine := hmac.compare_digest(public_key, self._engine_public)):
            self._events["refused_peers"] += 1
        return is_engine

    def _require_key(self, link_secret: str) -> None:
        self._engine_public = EngineKey.derive(link_secret).public
        self._authenticator = AsyncioAuthenticator(self._context)
        self._authenticator.configure_curve_callback("*", self)
        self._authenticator.start()
        self._socket.curve_secretkey = detector_key(link_secret)
        self._socket.curve_server = True

    def _receive(self, peer: bytes, frames: list[bytes]) -> None:
        try:
            report = wire.REPORTS.decode(frames[0] if len(frames) == 1 else b"")
        except wire.VersionError as error:
            if not self._events["outdated_frames"]:
                logger.warning("An engine serves isolated until its hook is upgraded: %s", error)
            self._events["outdated_frames"] += 1
            # The hook cannot read this either, and so logs both versions.
            self._direct.send_multipart(
                [peer, wire.encode(wire.AskPieces("", 0, "", 0))], zmq.NOBLOCK
            )
        except wire.WireError as error:
            if not self._events["garbage_frames"]:
                logger.warning("Frames that cannot be read are dropped: %s", error)
            self._events["garbage_frames"] += 1
        else:
            self._on_report(peer, report)
