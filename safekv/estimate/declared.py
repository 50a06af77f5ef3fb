"""The prefixes that a replay has declared: those of the settings, and those of `--declared`."""

import math
from pathlib import Path

import numpy as np

from safekv.errors import UserError
from safekv.estimate import tree
from safekv.estimate.pins import Declared
from safekv.estimate.traffic import Clock, Traffic
from safekv.request_log import Renderer, read_requests
from safekv.request_log.declarations import declarations
from serving_hooks.templates import TemplateError, read_templates, render


def from_templates(path: Path, traffic: Traffic, renderer: Renderer) -> list[Declared]:
    try:
        prefixes = {one.name: render(one, renderer.tokenizer) for one in read_templates(path)}
    except TemplateError as error:
        raise UserError(error) from None
    return [Declared(name, _insert(traffic, one.token_ids)) for name, one in prefixes.items()]


def from_log(path: Path, traffic: Traffic) -> list[Declared]:
    """Each name from the time of its last row on. With no time in either log, from the start."""
    rows, clock = read_requests(path), Clock()
    for row in rows:
        clock.add(row)
    times = dict(zip(map(id, rows), clock.seconds(), strict=True))
    found = []
    for one in declarations(rows, lambda row: traffic.tokenizer.tokens(row).tolist(), path.stem):
        known = [time for row in one.rows if (time := times[id(row)]) is not None]
        since = max(known) if known and traffic.is_timed else -math.inf
        found.append(Declared(one.name, _insert(traffic, one.token_ids), since))
    return found


def _insert(traffic: Traffic, token_ids: list[int]) -> tree.Node:
    return tree.insert(traffic.root, np.array(token_ids, np.uint32))
