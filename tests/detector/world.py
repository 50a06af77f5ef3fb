"""A simulation whose tiers are toys, so that the right answer is plain to see.

Tier 1 stops at a digit, and at any letter of the rules' version.
Tier 2 stops at a word in capitals that ends in `!`, which a prober can leave off. It doubts a `?`.
Tier 3 upholds a doubt if an `h` comes anywhere before it.
"""

import re

from detector.settings import DetectorSettings
from safekv.evaluation.rig import salt
from safekv.evaluation.simulation import Simulation
from serving_hooks.scope import Scope
from tiers.base import Finding, Reading

BLOCK, GUARD, LEASE = 4, 2, 10


def account(tenant):
    return Scope.from_salt(salt(tenant)).account


def clear_blocks(text, rules="", sentence_chars=0):
    """The right answer, worked out without the product."""
    private = re.search(rf"[0-9{rules}]|[A-Z]{{1,12}}!", text)
    starts = [private.start()] if private else []
    if upheld := re.search(r"h.*?\?", text):
        starts.append(upheld.end() - 1)
    if not starts:
        return len(text) // BLOCK
    start = min(starts)
    if sentence_chars:
        ends = (mark.end() for mark in re.finditer("[!?](?= )", text[: start + 1]))
        start = range(max(ends, default=0), start + 1, sentence_chars)[-1]
    return max(0, start - GUARD) // BLOCK


class World(Simulation):
    def __init__(self, num_engines=1, **settings):
        defaults = {
            "guard_chars": GUARD,
            "guard_sentence_chars": 0,
            "lease_seconds": LEASE,
            "tier3": {"url": "http://unused"},
        }
        settings = DetectorSettings.model_validate(defaults | settings)
        super().__init__(settings, BLOCK, num_engines=num_engines)

    def scan(self, text, rules):
        found = re.search(f"[0-9{rules}]", text)
        return found and Finding(*found.span(), 1, "rule")

    def read(self, passage):
        """Like the real classifier, it skips what lies before `start` or after `stop`."""
        words = re.finditer(r"[A-Z]{1,12}!", passage.text)
        word = next(
            (w for w in words if w.end() > passage.start and w.start() < passage.stop), None
        )
        marks = re.compile(r"\?").finditer(
            passage.text, passage.start, word.start() if word else passage.stop
        )
        doubts = tuple(Finding(*mark.span(), 2, "doubt") for mark in marks)
        return Reading(word and Finding(*word.span(), 2, "word"), doubts)

    def settle(self, text, doubts):
        upheld = (doubt for doubt in doubts if "h" in text[: doubt.start])
        return next((Finding(doubt.start, doubt.end, 3, "doubt") for doubt in upheld), None)

    def switch_rules(self, rules):
        self.rules = rules
        self.coordinator.switch_rules(rules)

    def send(self, tenant, text, engine=0):
        """Returns the cached blocks."""
        return len(self.engines[engine].serve(salt(tenant), text.encode()))

    def share(self, text, tenants="ab", engine=0):
        for tenant in tenants:
            self.send(tenant, text, engine)
        self.run()
