"""The held prompts, merged where they begin alike. A stretch with no branch is one `Run`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

Digest = bytes


@dataclass(eq=False, slots=True)
class HeldPrompt:
    """One request, without its text."""

    account: str
    engine: str
    keys: Sequence[bytes] = field(repr=False)
    """Where the request's own copy of each block would be in that engine."""
    num_cached_blocks: int
    borrowed_until: int
    """It has its own copy of the blocks from this one on."""
    arrived_at: float
    tip: "Run | None" = field(default=None, repr=False)
    """The last of its runs that is not known to be private."""

    @property
    def path(self) -> list["Run"]:
        runs, run = [], self.tip
        while run and run.parent:
            runs.append(run)
            run = run.parent
        return runs[::-1]


class Roll(dict[str, dict[HeldPrompt, None]]):
    """Prompts by account. Both levels run from the oldest entry to the newest."""

    def add(self, prompt: HeldPrompt) -> None:
        self[prompt.account] = prompts = self.pop(prompt.account, {})
        prompts[prompt] = None

    def discard(self, prompt: HeldPrompt) -> None:
        if self.has(prompt):
            del self[prompt.account][prompt]
            if not self[prompt.account]:
                del self[prompt.account]

    def has(self, prompt: HeldPrompt) -> bool:
        return prompt in self.get(prompt.account, ())

    def clone(self) -> "Roll":
        return Roll({account: dict(prompts) for account, prompts in self.items()})


@dataclass(frozen=True, slots=True)
class ClearedCopy:
    creator: str
    keys: Sequence[bytes] = field(repr=False)
    cleared_at: float
    source: HeldPrompt | None
    """None once the prompt has expired. The copy then lasts as long as the promotion."""


@dataclass(eq=False, slots=True, repr=False)
class Run:
    parent: "Run | None"
    start: int
    """How many blocks come before it."""
    digests: list[Digest]
    children: dict[Digest, "Run"] = field(default_factory=dict)
    holders: Roll = field(default_factory=Roll)
    called: Roll = field(default_factory=Roll)
    """Holders that wait for Tier 2, or are with it."""
    votes: Roll = field(default_factory=Roll)
    """Holders in which this run was cleared."""
    copies: dict[str, tuple[ClearedCopy, ...]] = field(default_factory=dict)
    """For each engine, newest first."""
    barred: frozenset[str] = frozenset()
    is_wanted: bool = False
    is_promoted: bool = False
    is_suspect: bool = False
    """It was demoted for cause, so only the strictest threshold clears it again."""
    rests_until: float = float("-inf")

    @property
    def stop(self) -> int:
        return self.start + len(self.digests)

    def involves(self, account: str) -> bool:
        """Whether this account sent it lately, or made a copy that is on offer."""
        creators = (copy.creator for copies in self.copies.values() for copy in copies)
        return account in self.holders or account in creators


class PrefixTree:
    """Digests are chained from the model's name, so one tree serves all models."""

    def __init__(self) -> None:
        self.root = Run(None, 0, [])
        self.promoted: dict[Digest, Run] = {}

    def insert(self, digests: Sequence[Digest]) -> Run:
        """The run that ends where these digests do."""
        run = self.root
        while run.stop < len(digests):
            first = digests[run.stop]
            if (child := run.children.get(first)) is None:
                run.children[first] = Run(run, run.stop, list(digests[run.stop :]))
                return run.children[first]
            stop = min(child.stop, len(digests))
            while digests[stop - 1] != child.digests[stop - 1 - child.start]:
                stop -= 1
            run = self.split(child, stop)
        return run

    def split(self, tip: Run, num_blocks: int) -> Run:
        """The run on the way to `tip` that ends after so many blocks, made if there is none."""
        lower = tip
        while lower.parent and lower.start >= num_blocks:
            lower = lower.parent
        if lower.parent is None or lower.stop <= num_blocks:
            return lower

        # The new run is the upper one, so that each prompt's tip stays true.
        cut = num_blocks - lower.start
        upper = replace(
            lower,
            digests=lower.digests[:cut],
            children={lower.digests[cut]: lower},
            holders=lower.holders.clone(),
            called=lower.called.clone(),
            votes=lower.votes.clone(),
            copies=_sliced(lower.copies, slice(cut)),
        )
        lower.parent.children[upper.digests[0]] = upper
        lower.parent, lower.start, lower.digests = upper, num_blocks, lower.digests[cut:]
        lower.copies = _sliced(lower.copies, slice(cut, None))
        if upper.is_promoted:
            self.promoted.update(dict.fromkeys(upper.digests, upper))
        return upper

    def prune(self, run: Run, now: float) -> None:
        """Drop this run, and those above it, if nothing needs them."""
        while run.parent and not (run.holders or run.children or run.rests_until > now):
            if run.parent.children.get(run.digests[0]) is run:
                del run.parent.children[run.digests[0]]
            run = run.parent

    def wanted_runs(self, top: Run | None = None) -> Iterator[Run]:
        """From `top` down, parents before children."""
        stack = [top] if top else list(self.root.children.values())
        while stack:
            if (run := stack.pop()).is_wanted:
                yield run
                stack.extend(run.children.values())

    def promoted_runs(self) -> Iterator[Run]:
        return (run for run in self.wanted_runs() if run.is_promoted)


def _sliced(
    copies: dict[str, tuple[ClearedCopy, ...]], part: slice
) -> dict[str, tuple[ClearedCopy, ...]]:
    return {
        engine: tuple(replace(copy, keys=copy.keys[part]) for copy in kept)
        for engine, kept in copies.items()
    }
