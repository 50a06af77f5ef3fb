"""Drafts a file of declared prefixes from the popular ones, for the operator to review."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from safekv.estimate.estimate import Estimate
from serving_hooks.templates import Template, render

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


def draft(estimate: Estimate) -> list[Draft]:
    """Each prefix that `min_tenants` tenants sent, up to where the tiers would stop it."""
    texts = dict(_texts(estimate))
    longest = [
        text for text in texts if not any(one != text and one.startswith(text) for one in texts)
    ]
    return [Draft(f"prefix-{n}", text, texts[text]) for n, text in enumerate(longest, 1)]


def as_json(drafts: list[Draft]) -> str:
    prefixes = [{"name": name, "text": text} for name, text, _ in drafts]
    return json.dumps({"version": 1, "prefixes": prefixes}, indent=2, ensure_ascii=False) + "\n"


def as_toml(drafts: list[Draft]) -> str:
    return _HEADER + "".join(
        f'\n# {note}\n[[prefixes]]\nname = "{name}"\ntext = """\n{_escaped(text)}"""\n'
        for name, text, note in drafts
    )


def _escaped(text: str) -> str:
    """As little as TOML allows, since a person has to read it."""
    return _NEEDS_ESCAPE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _texts(estimate: Estimate) -> Iterator[tuple[str, str]]:
    traffic, size = estimate.traffic, estimate.setup.block_size
    tokenizer = traffic.renderer.tokenizer
    # An engine adds the model's start token to a declared text, as to a completion's prompt.
    added = traffic.renderer.encode("a", add_special_tokens=True)
    num_added = int(added[0] == tokenizer.bos_token_id)
    for last, clear, stop in estimate.popular:
        enough = (node for node in last.upwards() if len(node.tenants) >= estimate.min_tenants)
        if not (node := next(enough, None)):
            continue
        tokens = node.prefix()[:clear]
        text = traffic.text(tokens[num_added:]).rstrip("\ufffd")
        shared = render(Template("draft", text), tokenizer).token_ids
        if len(shared) >= size and shared == tokens[: len(shared)].tolist():
            holder = node.holding(len(shared) - 1)
            note = f"{len(shared):,} tokens that {len(holder.tenants):,} tenants sent."
            if stop and clear < node.end:
                note += f" It ends before a value that Tier {stop.tier} flags ({stop.reason!r})."
            yield text, note
