"""Real hooks and a real coordinator in one process, on a simulated clock, with no sockets."""

from typing import Any

from detector.case import Inquiry, Scan
from detector.coordinator import Coordinator
from detector.settings import DetectorSettings
from safekv.evaluation.modelless_engine import ModellessEngine
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Passage, Reading

BYTES = Vocabulary([bytes([byte]) for byte in range(256)])
"""Makes `text.encode()` a list of token ids."""

Job = tuple[int, Any]
"""A tier, and a `Scan` or an `Inquiry` for it."""


class Simulation:
    """Its tiers find nothing. Override `scan`, `read` and `settle` to put in others."""

    def __init__(
        self,
        settings: DetectorSettings,
        block_size: int,
        vocabulary: Vocabulary = BYTES,
        num_engines: int = 1,
    ) -> None:
        self.now = 1000.0
        self.rules = ""
        self.settings = settings
        self.records: list[dict[str, object]] = []
        self._vocabulary = vocabulary
        self._model = Model("simulated", vocabulary.fingerprint, block_size)
        self.engines = [self.new_engine() for _ in range(num_engines)]
        self.restart_detector()
        self.run()

    def scan(self, text: str, rules: str) -> Finding | None:
        return None

    def read(self, passage: Passage) -> Reading:
        return Reading(None, ())

    def settle(self, text: str, doubts: tuple[Finding, ...]) -> Finding | None:
        return doubts[0]

    def run(self, seconds: float = 0) -> None:
        """Time passes, no message is lost, and the tiers finish all their work at no cost."""
        self.now += seconds
        self.coordinator.tick()
        self.exchange()
        self.judge_all()
        self.exchange()

    def clock(self) -> float:
        return self.now

    def new_engine(self, max_blocks: int = 100_000) -> ModellessEngine:
        hook = Hook(self._model, HookSettings(detector="ipc://unused"), clock=self.clock)
        return ModellessEngine(hook, max_blocks)

    def restart_detector(self) -> None:
        self.coordinator = Coordinator(self.settings, self.rules, self.clock, self.record)
        self.casework = self.coordinator.casework

    def record(self, kind: str, /, **fields: object) -> None:
        self.records.append({"kind": kind, **fields})

    def exchange(self) -> None:
        for engine in self.engines:
            for report in self.reports(engine):
                self.to_detector(report)
        while orders := self.take_orders():
            for order in orders:
                self.to_engine(order)

    def reports(self, engine: ModellessEngine) -> list[wire.Report]:
        hello, mailbox = engine.hook.hello(), engine.hook.mailbox
        reuse = [report] if (report := mailbox.take_reuse()) else []
        return [hello, *reuse, *iter(mailbox.take_publish, None)]

    def take_orders(self) -> list[wire.Order]:
        return [order for _, order in self.coordinator.take_orders()]

    def to_detector(self, report: wire.Report) -> None:
        self.coordinator.receive(report.boot.encode(), wire.REPORTS.decode(wire.encode(report)))

    def to_engine(self, order: wire.Order) -> None:
        """Every engine hears every order, and must ignore what is not its own."""
        frame = wire.encode(order)
        for engine in self.engines:
            is_next = engine.hook.mailbox.deliver(wire.ORDERS.decode(frame), len(frame))
            if is_next and isinstance(order, wire.AskPieces):
                self.to_detector(wire.Pieces(order.boot, list(self._vocabulary.pieces)))

    def judge_all(self) -> None:
        # Asking for Tier 2's work can turn up more for Tier 1.
        while jobs := next(filter(None, map(self.take_work, (1, 2, 1, 3))), None):
            self.finish(*jobs[0])

    def take_work(self, tier: int) -> list[Job]:
        """One job, or none."""
        if tier == 1:
            return [(1, scan) for scan in self.casework.take_scans(1)]
        if tier == 2:
            return [(2, inquiry) for inquiry in self.casework.take_inquiries(1)]
        return [(3, self.casework.doubts.popleft())] if self.casework.doubts else []

    def finish(self, tier: int, work: Scan | Inquiry) -> None:
        if isinstance(work, Scan):
            self.casework.finish_scan(work, self.scan(work.text.chars, work.rules))
        elif tier == 2:
            self.casework.finish_reading(work, self.read(work.passage))
        else:
            self.casework.finish_doubts(work, self.settle(work.passage.text, work.doubts))
