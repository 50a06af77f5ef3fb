"""Drafts a file of declared prefixes from the popular ones, for the operator to review."""

import json
import re
import time
from hashlib import sha256
from typing import NamedTuple

from dateutil import parser

from safekv.estimate import tree
from safekv.estimate.prefixes import Popular, shared_length
from safekv.estimate.replay import Setup
from safekv.estimate.traffic import Traffic
from safekv.request_log import Renderer
from serving_hooks.templates import Template, render

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?(?<!\d)"
    rf"(?:20\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]20\d\d"
    rf"|\d\d?(?:st|nd|rd|th)? {_MONTH},? 20\d\d|{_MONTH} \d\d?(?:st|nd|rd|th)?,? 20\d\d)(?!\d)"
)
_DAYS_APART = 2
"""A date counts as a day's own within this many, which covers every time zone."""
_NEEDS_ESCAPE = re.compile(r'[\\\x00-\x08\x0b-\x1f\x7f]|"(?="|\Z)')
_HEADER = """\
# Drafted by `safekv estimate`. Read each text before you use this file: any tenant can confirm a
# declared prefix, and the tiers find personal data and credentials, but no trade secrets.
version = 1
"""


class Draft(NamedTuple):
    name: str
    text: str
    note: str
    node: tree.Node


def draft(traffic: Traffic, setup: Setup, popular: list[Popular], model: Renderer) -> list[Draft]:
    """Each prefix that `min_tenants` tenants sent, and that is not declared yet.

    It ends before what the tiers flag, and before the day's date. Its name is a digest of its text,
    so that another run gives the same text the same name.
    """
    size = setup.block_size
    declared = {block for one in setup.declared for block in one.node.blocks(size).tolist()}
    found = [one for prefix in popular if (one := _draft(prefix, traffic, setup, model))]
    drafts = []
    for one in sorted(found, key=lambda one: -one.node.end):
        if shared_length(one.node, declared, size) + size <= one.node.end:
            declared.update(one.node.blocks(size).tolist())
            drafts.append(one)
    return sorted(drafts, key=lambda one: one.name)


def as_json(drafts: list[Draft]) -> str:
    prefixes = [{"name": one.name, "text": one.text} for one in drafts]
    return json.dumps({"version": 1, "prefixes": prefixes}, indent=2, ensure_ascii=False) + "\n"


def as_toml(drafts: list[Draft]) -> str:
    return _HEADER + "".join(
        f'\n# {note}\n[[prefixes]]\nname = "{name}"\ntext = """\n{_escaped(text)}"""\n'
        for name, text, note, _ in drafts
    )


def _escaped(text: str) -> str:
    """As little as TOML allows, since a person has to read it."""
    return _NEEDS_ESCAPE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _draft(prefix: Popular, traffic: Traffic, setup: Setup, model: Renderer) -> Draft | None:
    enough = (node for node in prefix.node.upwards() if len(node.tenants) >= setup.min_tenants)
    if not (node := next(enough, None)):
        return None
    tokens, ending = node.prefix(), ""
    if (stop := prefix.stop) and stop.clear < node.end:
        tokens = tokens[: stop.clear]
        ending = f" It ends before a value that Tier {stop.tier} flags ({stop.reason!r})."
    # An engine adds the model's start token to a declared text, as to a completion's prompt.
    num_added = int(model.encode("a", add_special_tokens=True)[0] == model.tokenizer.bos_token_id)
    text = traffic.tokenizer.text(tokens[num_added:]).rstrip("\ufffd")
    if date := next((one for one in _DATE.finditer(text) if _is_current(one[0], traffic)), None):
        text, ending = text[: date.start()], " It ends before the day's date."
    shared = render(Template("draft", text), model.tokenizer).token_ids
    if len(shared) < setup.block_size or shared != tokens[: len(shared)].tolist():
        return None
    node = tree.insert(traffic.root, tokens[: len(shared)])
    note = f"{node.end:,} tokens that {len(node.tenants):,} tenants sent.{ending}"
    return Draft(f"prefix-{sha256(text.encode()).hexdigest()[:8]}", text, note, node)


def _is_current(date: str, traffic: Traffic) -> bool:
    """Whether it is one of the log's days, or today. A log with no times may be of any day."""
    margin, first, last = _DAYS_APART * 86400, traffic.arrivals[0].time, traffic.arrivals[-1].time
    try:
        times = [parser.parse(date, dayfirst=order).timestamp() for order in (False, True)]
    except ValueError:
        return False
    return not traffic.is_timed or any(
        first - margin < one < last + margin or abs(one - time.time()) < margin for one in times
    )
