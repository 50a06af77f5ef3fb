"""The engine's end of the socket, on a thread of its own so that serving never waits for it."""

import logging
import threading
import time
from collections.abc import Callable

import zmq

from serving_hooks import wire
from serving_hooks.link_security import EngineKey
from serving_hooks.mailbox import Mailbox
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

_POLL_MS = 20
_MAX_FRAMES_IN_FLIGHT = 64
_MISSED_HEARTBEATS = 5


class Link:
    def __init__(
        self,
        settings: HookSettings,
        mailbox: Mailbox,
        hello: Callable[[], wire.Hello],
        answer: Callable[[wire.AnyOrder], wire.Report | None],
    ) -> None:
        self._mailbox = mailbox
        self._answer = answer
        self._hello = hello
        self._address = settings.detector
        self._heartbeat_seconds = settings.heartbeat_seconds
        self._next_hello_at = 0.0
        self._heard_at = time.monotonic()
        self._is_up: bool | None = None
        self._context = zmq.Context()
        self._socket = _connect(self._context, settings)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="safekv-link", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                self._receive()
                self._send()
            except Exception as error:
                # The type alone: the text of an error may quote a prompt.
                logger.warning("SafeKV link fault: %s", type(error).__name__)
                self._mailbox.counters["link_faults"] += 1
                self._closing.wait(self._heartbeat_seconds)
        self._context.destroy(linger=0)

    def _receive(self) -> None:
        for number in range(_MAX_FRAMES_IN_FLIGHT):
            if not self._socket.poll(0 if number else _POLL_MS):
                return
            frame = self._socket.recv()
            try:
                order = wire.ORDERS.decode(frame)
            except wire.WireError as error:
                if not self._mailbox.counters["garbage_frames"]:
                    logger.warning("SafeKV drops what it cannot read: %s", error)
                self._mailbox.counters["garbage_frames"] += 1
                continue
            self._follow(order)

    def _follow(self, order: wire.AnyOrder) -> None:
        epoch = self._mailbox.epoch
        if not self._mailbox.deliver(order):
            if self._mailbox.epoch != epoch:
                self._next_hello_at = 0.0
        elif report := self._answer(order):
            self._try_to_send(report)
        elif isinstance(order, wire.Renew):
            self._heard_at = time.monotonic()
            if not self._is_up:
                logger.info("SafeKV is linked to the detector at %s", self._address)
            self._is_up = True

    def _send(self) -> None:
        now = time.monotonic()
        is_silent = now - self._heard_at > _MISSED_HEARTBEATS * self._heartbeat_seconds
        if is_silent and self._is_up is not False:
            self._is_up = False
            logger.warning(
                "SafeKV gets no answer from the detector at %s, and shares nothing new until it "
                "does. Check `safekv status`, and that the link key matches its secret.",
                self._address,
            )
        if now >= self._next_hello_at and self._try_to_send(self._hello()):
            self._next_hello_at = now + self._heartbeat_seconds
            if self._can_report() and (reuse := self._mailbox.take_reuse()):
                self._try_to_send(reuse)
        for _ in range(_MAX_FRAMES_IN_FLIGHT):
            if not (self._can_report() and (report := self._mailbox.take_report())):
                return
            if not self._try_to_send(report) and isinstance(report, wire.Publish):
                self._mailbox.counters["dropped_prompts"] += 1

    def _can_report(self) -> bool:
        """Until a detector has answered, reports wait in the mailbox, which is bounded in bytes."""
        return bool(self._is_up and self._socket.poll(0, zmq.POLLOUT))

    def _try_to_send(self, report: wire.Report) -> bool:
        try:
            self._socket.send(wire.encode(report), zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True


def _connect(
    context: "zmq.Context[zmq.Socket[bytes]]", settings: HookSettings
) -> "zmq.Socket[bytes]":
    socket = context.socket(zmq.DEALER)
    socket.immediate = True
    socket.ipv6 = "[" in (settings.detector or "")
    socket.sndhwm = socket.rcvhwm = _MAX_FRAMES_IN_FLIGHT
    socket.maxmsgsize = wire.MAX_FRAME_BYTES
    socket.reconnect_ivl_max = 1000
    # Without pings, a connection whose other end has vanished is never replaced.
    socket.heartbeat_ivl = 2000
    socket.heartbeat_timeout = 10_000
    if settings.link_key:
        key = EngineKey.parse(settings.link_key)
        socket.curve_secretkey = key.secret
        socket.curve_publickey = key.public
        socket.curve_serverkey = key.detector_public
    socket.connect(settings.detector or "")
    return socket
