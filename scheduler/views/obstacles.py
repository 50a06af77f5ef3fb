"""Why a run of blocks is not promoted."""

from collections import Counter
from typing import Literal, NamedTuple

from scheduler.core import Core
from scheduler.jobs import Stop
from scheduler.request import Request
from scheduler.tree import Node

State = Literal["shared", "waiting", "reading", "stopped", "demoted", "missed"]


class Obstacle(NamedTuple):
    state: State
    stop: Stop | None = None
    demotion: str | None = None


def find_obstacle(core: Core, node: Node, senders: list[Request]) -> Obstacle:
    """`senders` are the held prompts that contain the node."""
    for one in senders:
        if one.demoted_from is not None and one.demoted_from < node.stop:
            covered = core.demotions.find(one.model, one.tokens, one.ids, one.account)
            # One tenant's demotion is not this text's.
            if covered and covered.demotion.subject != one.account:
                return Obstacle("demoted", demotion=covered.demotion.id)
    stops = [one.stop for one in senders if one.stop and one.stop.num_blocks < node.stop]
    if stops:
        counts = Counter(stop.reason for stop in stops)
        return Obstacle("stopped", max(stops, key=lambda stop: counts[stop.reason]))
    return Obstacle("reading" if any(one.stage for one in senders) else "waiting")
