"""What a tenant would borrow now of one prompt, and why no more. Nothing here changes any state."""

from dataclasses import dataclass, field
from typing import Literal

from scheduler.engines import Engine
from scheduler.prefix_state import find_obstacle
from scheduler.prefix_tree import Node
from scheduler.scheduler import Scheduler
from serving_hooks.blocks import BYTES_PER_TOKEN
from serving_hooks.scope import Policy, Scope
from serving_hooks.wire import Mode

Cause = Literal[
    "whole",
    "mode",
    "policy",
    "engine",
    "suspended",
    "demoted",
    "stopped",
    "own_vote",
    "reading",
    "waiting",
    "unsent",
]


@dataclass
class Explanation:
    model: str
    tokens: int
    needed_votes: int
    engines: list[str] = field(default_factory=list)
    """Those of which this holds."""
    shared_tokens: int = 0
    """What it may borrow, while the engine's cache holds a copy. Its own hits come on top."""
    shadow_tokens: int = 0
    """In shadow mode, what it would borrow if the mode were live."""
    declared: str | None = None
    declared_tokens: int = 0
    cause: Cause = "whole"
    """Why it gets no more."""
    message: str = ""
    prefix: str | None = None
    """The listed row in which sharing ends."""
    tenants: int = 0
    """The voters that have sent the first block that is not shared."""
    votes: int = 0
    stopped_by: str | None = None
    demotion: str | None = None


def explain(
    scheduler: Scheduler, model_name: str, scope: Scope, tokens: bytes, adapter: str = ""
) -> list[Explanation]:
    """One for each group of this model's engines that would answer alike."""
    alike: dict[object, Explanation] = {}
    for engine in scheduler.engines:
        if engine.hello.model.name == model_name:
            key = engine.hello.model, _fault(scheduler, engine), *_declared(engine)
            if key not in alike:
                alike[key] = _Explainer(scheduler, engine, scope, tokens, adapter).explain()
            alike[key].engines.append(engine.hello.name)
    return list(alike.values())


class _Explainer:
    def __init__(
        self, scheduler: Scheduler, engine: Engine, scope: Scope, tokens: bytes, adapter: str
    ) -> None:
        self._scheduler, self._engine, self._scope = scheduler, engine, scope
        self._tokens, self._adapter = tokens, adapter
        self._model = model = engine.hello.model
        num_tokens = len(tokens) // BYTES_PER_TOKEN
        self._answer = Explanation(model.name, num_tokens, scheduler.settings.min_tenants)
        # An engine always computes the last token.
        self._most = min(model.num_blocks(tokens), (num_tokens - 1) // model.block_size)
        self._num_blocks = 0

    def explain(self) -> Explanation:
        answer = self._answer
        answer.cause, why = self._walk()
        lent = min(self._num_blocks, self._most) * self._model.block_size
        verb = "May borrow"
        if self._scheduler.mode is Mode.SHADOW:
            answer.shadow_tokens, verb = lent, "Shadow mode lends nothing. Live, it could borrow"
        else:
            answer.shared_tokens = lent
        source = (
            answer.declared and f" {answer.declared_tokens:,} are declared as “{answer.declared}”."
        )
        answer.message = f"{verb} {lent:,} of {answer.tokens:,} tokens.{source or ''} {why}"
        return answer

    def _walk(self) -> tuple[Cause, str]:
        """In the order in which a hook decides."""
        scheduler, scope = self._scheduler, self._scope
        if scheduler.mode is Mode.OFF:
            return "mode", "Sharing is off."
        if scope.policy is Policy.ISOLATED:
            return "policy", "The policy `isolated` borrows nothing."
        self._pass_declared()
        barrier = self._barrier()
        node = None if barrier else self._pass_promoted()
        if self._num_blocks >= self._most:
            if self._most:
                return "whole", "That is every whole block before the last token."
            return "whole", f"A prompt needs over {self._model.block_size} tokens to share any."
        found = scheduler.demotions.find(self._model, self._tokens)
        if found and found[0] <= self._num_blocks:
            self._answer.demotion = found[1].id
            return "demoted", f"Demotion {found[1].id} covers what follows."
        if node is None:
            held = f"{scheduler.settings.hold_seconds / 60:.3g} minutes"
            return barrier or ("unsent", f"No voter has sent what follows in the last {held}.")
        return self._why_not(node)

    def _pass_declared(self) -> None:
        model, answer = self._model, self._answer
        for name, tokens in _declared(self._engine) if not self._adapter else ():
            lent = self._scheduler.declarations.less_demoted(model, tokens)
            num_blocks = min(model.num_common_blocks(lent, self._tokens), self._most)
            if num_blocks > self._num_blocks:
                self._num_blocks = num_blocks
                answer.declared, answer.declared_tokens = name, num_blocks * model.block_size

    def _barrier(self) -> tuple[Cause, str] | None:
        """What keeps it from all promoted blocks."""
        if self._scope.policy is Policy.DECLARED:
            return "policy", "The policy `declared` borrows only declared prefixes."
        if fault := _fault(self._scheduler, self._engine):
            return "engine", fault
        if self._scope.account in self._scheduler.monitor.safeguard.suspended:
            return "suspended", "The safeguard has suspended this tenant's borrowing."
        return None

    def _pass_promoted(self) -> Node | None:
        """Returns the node of the first block that it may not borrow, if a voter has sent that."""
        for node, stop in self._scheduler.tree.match(self._model, self._adapter, self._tokens):
            if stop > self._num_blocks:
                self._answer.prefix = self._scheduler.prefixes.row_of(node) or self._answer.prefix
                if not node.is_promoted or self._scope.account in node.barred:
                    return node
                self._num_blocks = stop
        return None

    def _why_not(self, node: Node) -> tuple[Cause, str]:
        answer, needed = self._answer, self._answer.needed_votes
        answer.tenants = len(node.senders)
        answer.votes = len(node.restored_voters.union(node.votes))
        if node.is_promoted:
            return "own_vote", (
                f"It is one of the {needed} voters for what follows, and needs {needed} besides"
                " itself. It has its own copy meanwhile."
            )
        state, stop, answer.demotion = find_obstacle(node, self._scheduler.demotions)
        if stop:
            answer.stopped_by = stop.reason
            return "stopped", f"Tier {stop.tier} (`{stop.reason}`) stopped voters' prompts there."
        if state == "demoted":
            return "demoted", f"Demotion {answer.demotion} covers what voters sent from there."
        if state == "reading":
            return (
                "reading",
                f"The tiers are reading what follows: {answer.votes} of {needed} votes.",
            )
        senders = len(node.holders)
        return "waiting", f"What follows needs {needed} voters, and has {senders} so far."


def _declared(engine: Engine) -> list[tuple[str, bytes]]:
    return [(one.name, one.tokens) for one in engine.rendered.prefixes] if engine.rendered else []


def _fault(scheduler: Scheduler, engine: Engine) -> str:
    if engine.hello.isolated_because:
        return f"The engine serves isolated: {engine.hello.isolated_because}."
    if scheduler.clock() - engine.heard_at >= scheduler.settings.lease_seconds:
        return "The engine is silent, so its lease on promoted prefixes has lapsed."
    return ""
