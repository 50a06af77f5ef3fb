"""Real hooks and a real coordinator, on a clock and a network that the test controls.

A token is a byte. The tiers are toys, so that the right answer is plain to see:
  Tier 1 stops at a digit, and at the keywords in force;
  Tier 2 stops at a word that ends in `!`, which a prober can leave off, and doubts a `?`;
  Tier 3 upholds a doubt if an `h` comes anywhere before it.
"""

import re

from detector.coordinator import Coordinator
from detector.settings import DetectorSettings
from safekv.evaluation.modelless_engine import ModellessEngine
from safekv.evaluation.rig import salt
from serving_hooks import wire
from serving_hooks.blocks import Model
from serving_hooks.hook import Hook
from serving_hooks.scope import Scope
from serving_hooks.settings import HookSettings
from serving_hooks.vocabulary import Vocabulary
from tiers.base import Finding, Reading

BYTES = Vocabulary([bytes([byte]) for byte in range(256)])
BLOCK, GUARD, LEASE = 4, 2, 10
_SECRET_WORD = re.compile(r"[A-Z]{1,12}!")


def account(tenant):
    return Scope.from_salt(salt(tenant)).account


def match_rules(text, keywords):
    found = re.search(f"[0-9{keywords}]", text)
    return found and Finding(found.start(), found.end(), 1, "rule")


def read(passage):
    """Like the real classifier it may skip what lies before `start` or after `stop`."""
    words = (word for word in _SECRET_WORD.finditer(passage.text) if word.end() > passage.start)
    word = next((word for word in words if word.start() < passage.stop), None)
    stop = word.start() if word else passage.stop
    doubts = [
        Finding(n, n + 1, 2, "doubt")
        for n in range(passage.start, stop)
        if passage.text[n : n + 1] == "?"
    ]
    return Reading(word and Finding(*word.span(), 2, "word"), tuple(doubts))


def settle(text, doubts):
    upheld = (doubt for doubt in doubts if "h" in text[: doubt.start])
    return next((Finding(doubt.start, doubt.end, 3, "doubt") for doubt in upheld), None)


def clear_blocks(text, keywords=""):
    """The right answer, worked out without the product."""
    private = re.search(rf"[0-9{keywords}]|[A-Z]{{1,12}}!", text)
    starts = [private.start()] if private else []
    if upheld := re.search(r"h.*?\?", text):
        starts.append(upheld.end() - 1)
    return max(0, min(starts) - GUARD) // BLOCK if starts else len(text) // BLOCK


class World:
    def __init__(self, num_engines=1, **settings):
        self.now = 1000.0
        self.keywords = ""
        self.records = []
        defaults = {"guard_chars": GUARD, "lease_seconds": LEASE, "tier3": {"url": "http://unused"}}
        self.settings = DetectorSettings.model_validate(defaults | settings)
        self.engines = [self.new_engine() for _ in range(num_engines)]
        self.restart_detector()
        self.run()

    def clock(self):
        return self.now

    def new_engine(self, **settings):
        settings = HookSettings(detector="ipc://unused", **settings)
        return ModellessEngine(
            Hook(Model("toy", BYTES.fingerprint, BLOCK), settings, clock=self.clock)
        )

    def restart_detector(self):
        self.coordinator = Coordinator(self.settings, f"v{self.keywords}", self.clock, self._record)
        self.casework = self.coordinator.casework

    def switch_rules(self, keywords):
        self.keywords = keywords
        self.coordinator.switch_rules(f"v{keywords}")

    def send(self, tenant, text, engine=0):
        """Returns the cached blocks."""
        return len(self.engines[engine].serve(salt(tenant), text.encode()))

    def share(self, text, tenants="ab", engine=0):
        for tenant in tenants:
            self.send(tenant, text, engine)
        self.run()

    def reports(self, engine):
        mailbox = engine.hook.mailbox
        loans = mailbox.take_loans()
        reuse = [wire.Reuse(mailbox.boot, loans)] if loans else []
        return [engine.hook.hello(), *reuse, *iter(mailbox.take_publish, None)]

    def to_detector(self, report):
        self.coordinator.receive(report.boot.encode(), wire.REPORTS.decode(wire.encode(report)))

    def to_engine(self, order):
        """Every engine hears every order, and must ignore what is not its own."""
        frame = wire.encode(order)
        for engine in self.engines:
            is_next = engine.hook.mailbox.deliver(wire.ORDERS.decode(frame), len(frame))
            if is_next and isinstance(order, wire.AskPieces):
                self.to_detector(wire.Pieces(order.boot, list(BYTES.pieces)))

    def take_orders(self):
        return [order for _, order in self.coordinator.take_orders()]

    def exchange(self):
        for engine in self.engines:
            for report in self.reports(engine):
                self.to_detector(report)
        while orders := self.take_orders():
            for order in orders:
                self.to_engine(order)

    def take_work(self, tier):
        if tier == 1:
            return [(1, scan) for scan in self.casework.take_scans(1)]
        if tier == 2:
            return [(2, inquiry) for inquiry in self.casework.take_inquiries(1)]
        return [(3, self.casework.doubts.popleft())] if self.casework.doubts else []

    def finish(self, tier, work):
        if tier == 1:
            self.casework.finish_scan(work, match_rules(work.text.chars, work.rules[1:]))
        elif tier == 2:
            self.casework.finish_reading(work, read(work.passage))
        else:
            self.casework.finish_doubts(work, settle(work.passage.text, work.doubts))

    def judge_all(self):
        for _ in range(100_000):
            # Asking for Tier 2's work can turn up more for Tier 1.
            if not (
                jobs := self.take_work(1)
                or self.take_work(2)
                or self.take_work(1)
                or self.take_work(3)
            ):
                return
            self.finish(*jobs[0])
        raise AssertionError("the work never ends")

    def run(self, seconds=0):
        """Let time pass with nothing lost, and the tiers finish their work."""
        self.now += seconds
        self.coordinator.tick()
        self.exchange()
        self.judge_all()
        self.exchange()

    def _record(self, kind, /, **fields):
        self.records.append({"kind": kind, **fields})
