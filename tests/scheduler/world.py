"""A simulation whose tiers are toys, so that the right answer is plain to see.

Tier 1 stops at a digit, and at any letter of the rules' version.
Tier 2 stops at a word in capitals that ends in `!`, which a prober can leave off. It doubts a `?`.
Tier 3 upholds a doubt if an `h` comes anywhere before it.
"""

import re

from detector.settings import DetectorSettings
from safekv.bench.harness.detector import salt
from safekv.bench.harness.simulation import Simulation
from scheduler.demotions import Target
from serving_hooks.blocks import pack_tokens
from serving_hooks.declared import Declarations
from serving_hooks.scope import Policy, Scope
from serving_hooks.templates import Template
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
    def __init__(self, num_engines=1, lookahead=0, **settings):
        defaults = {
            "min_tenants": 2,
            "guard_chars": GUARD,
            "guard_sentence_chars": 0,
            "lease_seconds": LEASE,
            "tier3": {"url": "http://unused"},
        }
        settings = DetectorSettings.model_validate(defaults | settings)
        self.records, self.allowed = [], ()
        super().__init__(settings, BLOCK, num_engines=num_engines, lookahead=lookahead)

    @property
    def stats(self):
        self.scheduler.hand_out_events()
        return self.scheduler.stats

    def record(self, kind, /, **fields):
        self.records.append({"kind": kind, **fields})

    def scan(self, text, rules):
        found = re.search(f"[0-9{rules}]", text)
        return found and Finding(*found.span(), 1, "rule"), self.allowed

    def read(self, passages):
        return list(map(self.read_one, passages))

    def read_one(self, passage):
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
        self.core.switch_rules(rules)

    def demote_text(self, text, seconds=None):
        tokens = pack_tokens(text.encode())
        target = Target(tokens, self.core.demotions.text_of(self.model, tokens))
        return self.core.demote_texts([target], seconds)

    def demote_row(self, prefix_id, seconds=None):
        place = self.scheduler.prefixes.find(prefix_id)
        return self.core.demote_prefix(
            place.model, place.named_ids, place.start, prefix_id, seconds
        )

    def rows(self, *keys):
        return [tuple(getattr(row, key) for key in keys) for row in self.scheduler.prefixes.rows()]

    def send(self, tenant, text, engine=0, policy=Policy.DETECTED):
        """Returns the cached blocks."""
        return len(self.engines[engine].serve(salt(tenant, policy), text.encode()))

    def offered(self, text, engine=0):
        """The blocks that a new tenant with the default policy would borrow."""
        return self.engines[engine].on_offer(salt("stranger", Policy.BORROWS), text.encode())

    def share(self, text, tenants="ab", engine=0):
        for tenant in tenants:
            self.send(tenant, text, engine)
        self.run()


class ByteTokenizer:
    """Its chat template prints a header that fills several blocks, with the day's date in it."""

    date = "9 Jan 2027"

    def encode(self, text, add_special_tokens):
        return list(text.encode())

    def apply_chat_template(self, messages, **_):
        return self.header + "".join(message["content"] for message in messages)

    @property
    def header(self):
        return f"today is {self.date}, and you must obey: "


def declaring(texts, num_engines=1, max_blocks=100_000, kind=World, **settings):
    """A world in which these texts are declared, each under its name."""
    world = kind(0, **settings)
    for _ in range(num_engines):
        declared = Declarations(tokenizer=ByteTokenizer())
        world.engines.append(world.new_engine(max_blocks, declared=declared))
    for name, text in texts.items():
        world.core.declare(Template(name, text=text))
    world.run()
    return world
