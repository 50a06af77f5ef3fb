"""Why a run of blocks is not promoted."""

from collections import Counter
from itertools import islice
from typing import Literal, NamedTuple

from scheduler.demotions import Demotions
from scheduler.jobs import Stop
from scheduler.prefix_tree import Node
from scheduler.request import Request, Status

State = Literal["shared", "waiting", "reading", "stopped", "demoted"]
_SAMPLE = 16


class Obstacle(NamedTuple):
    state: State
    stop: Stop | None = None
    demotion: str | None = None


def find_obstacle(node: Node, demotions: Demotions) -> Obstacle:
    found = demotions.by_id and demotions.find(node.model, node.prefix())
    if found and found[0] < node.stop:
        return Obstacle("demoted", demotion=found[1].id)
    if stop := commonest_stop(node):
        return Obstacle("stopped", stop)
    is_read = node.is_wanted or any(one.status is not Status.IDLE for one in _sample(node))
    return Obstacle("reading" if is_read else "waiting")


def commonest_stop(node: Node) -> Stop | None:
    """Of those that keep its senders from voting. None if enough can vote all the same."""
    if node.is_wanted:
        return None
    stops = [one.stop for one in _sample(node) if one.stop and one.stop.num_blocks < node.stop]
    if not stops:
        return None
    counts = Counter(stop.reason for stop in stops)
    return max(stops, key=lambda stop: counts[stop.reason])


def _sample(node: Node) -> list[Request]:
    return [node.senders.newest(account) for account in islice(reversed(node.senders), _SAMPLE)]
