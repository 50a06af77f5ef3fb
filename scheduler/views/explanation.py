"""What a tenant would borrow now of one prompt, and why no more."""

from dataclasses import astuple, dataclass, field
from typing import Literal

from scheduler.core import Core
from scheduler.engines import Engine
from scheduler.tree import Node, head, num_common
from scheduler.views.obstacles import find_obstacle
from scheduler.views.pins import mode_of, num_pinned, pin_totals, why_not_lending
from scheduler.views.rows import first_of_row, is_listed, num_tenants, row_id
from serving_hooks.blocks import BYTES_PER_TOKEN
from serving_hooks.scope import Policy, Scope
from serving_hooks.wire import Mode

Cause = Literal[
    "whole",
    "mode",
    "policy",
    "engine",
    "suspended",
    "seeding",
    "reserve",
    "demoted",
    "stopped",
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
    """What it may borrow. Its own hits come on top."""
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
    core: Core, model_name: str, scope: Scope, tokens: bytes, adapter: str = ""
) -> list[Explanation]:
    """One for each group of this model's engines that would answer alike."""
    alike: dict[str, Explanation] = {}
    for engine in core.engines:
        if engine.model.name == model_name:
            answer = _Explainer(core, engine, scope, tokens).explain(adapter)
            alike.setdefault(repr(astuple(answer)), answer).engines.append(engine.hello.name)
    return list(alike.values())


class _Explainer:
    def __init__(self, core: Core, engine: Engine, scope: Scope, tokens: bytes) -> None:
        self._core, self._engine, self._scope, self._tokens = core, engine, scope, tokens
        self._model = model = engine.model
        num_tokens = len(tokens) // BYTES_PER_TOKEN
        self._answer = Explanation(model.name, num_tokens, core.settings.min_tenants)
        self._ids = core.tree.ids_of(model, tokens)
        # An engine always computes the last token.
        self._most = min(model.num_blocks(tokens), (num_tokens - 1) // model.block_size)
        self._num_blocks = 0

    def explain(self, adapter: str) -> Explanation:
        answer = self._answer
        answer.cause, why = self._walk(adapter)
        lent, verb = min(self._num_blocks, self._most) * self._model.block_size, "May borrow"
        if mode_of(self._core, self._engine) is Mode.SHADOW:
            answer.shadow_tokens, verb = lent, "Shadow mode lends nothing. Live, it could borrow"
        else:
            answer.shared_tokens = lent
        source = (
            answer.declared and f" {answer.declared_tokens:,} are declared as “{answer.declared}”."
        )
        answer.message = f"{verb} {lent:,} of {answer.tokens:,} tokens.{source or ''} {why}"
        return answer

    def _walk(self, adapter: str) -> tuple[Cause, str]:
        """In the order in which a hook decides."""
        core, engine = self._core, self._engine
        if (mode := mode_of(core, engine)) is Mode.OFF:
            return "mode", "Sharing is off." if core.mode is mode else "Its SAFEKV_MODE is off."
        if self._scope.policy is Policy.ISOLATED:
            return "policy", "The policy `isolated` borrows nothing."
        if adapter:
            return "engine", "A request on a LoRA adapter borrows nothing."
        self._pass_declared()
        barrier = self._barrier()
        node = None if barrier else self._pass_promoted()
        pinned = num_pinned(engine, self._ids, declared_only=bool(barrier))
        if mode is Mode.LIVE and pinned < min(self._num_blocks, self._most):
            self._num_blocks = pinned
            if pin_totals(core, engine)["seeding_tokens"]:
                return "seeding", "What follows is shared, and the engine has yet to compute it."
            return "reserve", "What follows is shared, and does not fit in the engine's reserve."
        if self._num_blocks >= self._most:
            if self._most:
                return "whole", "That is every whole block before the last token."
            return "whole", f"A prompt needs over {self._model.block_size} tokens to share any."
        covered = core.demotions.find(self._model, self._tokens, self._ids)
        if covered and covered.start <= self._num_blocks:
            self._answer.demotion = covered.demotion.id
            return "demoted", f"Demotion {covered.demotion.id} covers what follows."
        if node is None:
            hours = f"{core.settings.vote_seconds / 3600:.3g} hours"
            return barrier or ("unsent", f"No voter has had what follows cleared in {hours}.")
        return self._why_not(node)

    def _pass_declared(self) -> None:
        answer = self._answer
        for ids, _, declared in self._core.listings.declared(self._engine.declared):
            num_blocks = min(num_common(ids, self._ids), self._most)
            if declared and num_blocks > self._num_blocks:
                self._num_blocks, answer.prefix = num_blocks, declared.id.hex()
                answer.declared = declared.name
                answer.declared_tokens = num_blocks * self._model.block_size

    def _barrier(self) -> tuple[Cause, str] | None:
        """What keeps it from all promoted blocks."""
        core, engine = self._core, self._engine
        if self._scope.policy is Policy.DECLARED:
            return "policy", "The policy `declared` borrows only declared prefixes."
        if core.is_foreign(engine) or engine.hello.isolated_because:
            return "engine", f"The engine serves isolated: {why_not_lending(core, engine)}."
        if core.clock() - engine.heard_at >= core.settings.lease_seconds:
            return "engine", "The engine is silent, so its lease on promoted prefixes has lapsed."
        if self._scope.account in core.suspended:
            return "suspended", "The safeguard has suspended this tenant's borrowing."
        return None

    def _pass_promoted(self) -> Node | None:
        """Returns the node of the first block that is not shared, if a voter has sent that."""
        path = []
        for node, stop in self._core.tree.match(self._model, self._ids):
            path.append(node)
            if stop > self._num_blocks:
                if is_listed(node):
                    self._answer.prefix = row_id(first_of_row(path))
                if not node.is_promoted:
                    return node
                self._num_blocks = stop
        return None

    def _why_not(self, node: Node) -> tuple[Cause, str]:
        answer, needed = self._answer, self._answer.needed_votes
        answer.tenants, answer.votes = num_tenants(node), len(node.voters)
        ids = head(self._ids, self._num_blocks + 1)
        senders = [one for one in self._core.prompts.held if one.ids.startswith(ids)]
        state, stop, answer.demotion = find_obstacle(self._core, node, senders)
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
        if answer.votes >= needed:
            return (
                "waiting",
                "What follows has its votes, and is shared once a voter sends it again.",
            )
        return "waiting", f"What follows needs {needed} voters, and has {answer.votes} so far."
