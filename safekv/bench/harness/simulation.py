"""Real hooks and the real scheduler in one process, on a simulated clock, with no sockets."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from detector.settings import DetectorSettings
from detector.task_text import TaskText
from safekv.bench.harness.modelless_engine import ModellessEngine
from scheduler.core import Core
from scheduler.dispatcher import Job
from scheduler.jobs import Result, Task
from scheduler.scheduler import Scheduler
from scheduler.store import MemoryStore, Store
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.declared import Declarations
from serving_hooks.hook import Hook, Reserve
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Passage, Reading, Spans
from tiers.cascade import classify

BYTES = Vocabulary([bytes([byte]) for byte in range(256)])
"""Makes `text.encode()` a list of token ids."""


class Simulation:
    """Its tiers find nothing. Override `scan`, `read` and `settle` to put in others."""

    def __init__(
        self,
        settings: DetectorSettings,
        block_size: int,
        vocabulary: Vocabulary = BYTES,
        num_engines: int = 1,
        lookahead: int = 0,
    ) -> None:
        self.now = 1000.0
        self.rules = ""
        self.settings = settings
        self.store: Store = self.open_store()
        self.vocabulary = vocabulary
        self.model = Model("simulated", vocabulary.fingerprint, block_size, lookahead)
        self.engines = [self.new_engine() for _ in range(num_engines)]
        self.hooks: list[Hook] = []
        """Those of other engines, made with `new_hook`."""
        self.restart_detector()
        self.run()

    def scan(self, text: str, rules: str) -> tuple[Finding | None, Spans]:
        return None, ()

    def read(self, passages: Sequence[Passage]) -> list[Reading]:
        return [Reading(None, ()) for _ in passages]

    def settle(self, text: str, doubts: tuple[Finding, ...]) -> Finding | None:
        return doubts[0]

    def record(self, kind: str, /, **fields: object) -> None:
        """What would go to the audit log."""

    def open_store(self) -> Store:
        return MemoryStore()

    def run(self, seconds: float = 0) -> None:
        """Time passes, no message is lost, and the tiers finish all their work at no cost."""
        self.now += seconds
        # Engines have been sending heartbeats all the while.
        for hook in self.all_hooks():
            self.to_detector(hook.hello())
        self.scheduler.tick()
        self.exchange()
        self.judge_all()
        self.scheduler.tick()
        self.exchange()
        for engine in self.engines:
            engine.step()
            self.to_detector(engine.hook.hello())

    def clock(self) -> float:
        return self.now

    def new_hook(
        self,
        reserve: Reserve,
        declared: Declarations | Iterable[Sequence[int]] = (),
        mode: wire.Mode = wire.Mode.LIVE,
        **options: Any,
    ) -> Hook:
        settings, vocabulary = HookSettings(detector="ipc://unused", mode=mode), self.vocabulary
        return Hook(
            self.model, settings, reserve, declared, self.clock, vocabulary=vocabulary, **options
        )

    def new_engine(self, max_blocks: int = 1_000_000, **options: Any) -> ModellessEngine:
        return ModellessEngine(partial(self.new_hook, **options), max_blocks)

    def all_hooks(self) -> list[Hook]:
        return [*(engine.hook for engine in self.engines), *self.hooks]

    def restart_detector(self) -> None:
        self.core = Core(self.settings, self.rules, self.store, self.clock)
        self.scheduler = Scheduler(self.core, self.record)

    def exchange(self) -> None:
        """Until neither side has more to say."""
        greeted: set[tuple[str, int]] = set()
        is_busy = True
        while is_busy:
            for hook in self.all_hooks():
                if (hook.mailbox.boot, hook.mailbox.epoch) not in greeted:
                    greeted.add((hook.mailbox.boot, hook.mailbox.epoch))
                    self.to_detector(hook.hello())
                    if reuse := hook.mailbox.take_reuse():
                        self.to_detector(reuse)
            is_busy = self._deliver_orders()
            for hook in self.all_hooks():
                for publish in iter(hook.mailbox.take_publish, None):
                    self.to_detector(publish)
            is_busy |= self._deliver_orders()

    def take_orders(self) -> list[wire.Order]:
        return [order for _, order in self.scheduler.take_orders()]

    def to_detector(self, report: wire.Report) -> None:
        self.core.receive(report.boot.encode(), wire.REPORTS.decode(wire.encode(report)))

    def to_engine(self, order: wire.Order) -> None:
        """Every engine hears every order, and must ignore what is not its own."""
        frame = wire.encode(order)
        for hook in self.all_hooks():
            heard = wire.ORDERS.decode(frame)
            if hook.mailbox.deliver(heard) and (report := hook.answer(heard)):
                self.to_detector(report)

    def judge_all(self) -> None:
        while jobs := next(filter(None, map(self.take_job, (1, 2, 3))), None):
            self.finish(jobs[0])

    def take_job(self, tier: int) -> list[Job]:
        """One, or none."""
        return self.core.prompts.take_jobs(tier, 1)

    def finish(self, job: Job) -> None:
        self.core.prompts.finish(job, self.judge(job.task))

    def judge(self, task: Task) -> Result:
        text = TaskText(task, self.vocabulary, self.settings)
        if task.tier == 1:
            return text.after_rules(*self.scan(text.text, task.rules))
        if task.tier == 2:
            return text.after_reading(*classify(self, [text.passage]))
        return text.after_settling(self.settle(text.text, task.doubts))

    def _deliver_orders(self) -> bool:
        is_any = False
        while orders := self.take_orders():
            is_any = True
            for order in orders:
                self.to_engine(order)
        return is_any
