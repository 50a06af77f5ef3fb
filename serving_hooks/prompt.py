"""What an engine and the hook tell each other about one request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from serving_hooks.blocks import Digest, Key, pack_tokens
from serving_hooks.scope import SEED_SALT, Scope
from serving_hooks.wire import MAX_PROMPT_TOKENS


@dataclass(slots=True)
class Prompt:
    scope: Scope
    token_ids: Sequence[int] = field(repr=False)
    """The prompt up to its first image, audio or embedding, and no generated token."""
    keys: Sequence[Key] = field(repr=False)
    """The engine's own key for each whole block, all of one length."""
    adapter: str = ""
    is_whole: bool = True
    """False if `token_ids` stops short of the prompt's end."""
    may_lend: bool = True
    """False if generated tokens may be among `token_ids`. The request then only borrows."""
    _tokens: bytes | None = field(default=None, repr=False)

    @property
    def tokens(self) -> bytes:
        if self._tokens is None:
            is_short = len(self.token_ids) <= MAX_PROMPT_TOKENS
            self._tokens = pack_tokens(
                self.token_ids if is_short else self.token_ids[:MAX_PROMPT_TOKENS]
            )
        return self._tokens


class Borrowed(NamedTuple):
    """Consecutive blocks that are read from one account's copy."""

    start: int
    digests: list[Digest]
    creator: str

    @property
    def end(self) -> int:
        return self.start + len(self.digests)


@dataclass(slots=True)
class Lookup:
    keys: list[Key] = field(default_factory=list, repr=False)
    """A resident key for each leading block: the request's own, or else a lent one."""
    borrowed: list[Borrowed] = field(default_factory=list)
    num_shadow_blocks: int = 0
    """In shadow mode, how long `keys` would have been with borrowing."""


class Offer(NamedTuple):
    """Consecutive blocks that a scope may borrow."""

    start: int
    digests: list[Digest]
    copies: list[tuple[list[Key], str]]
    """Each copy's keys and creator. The engine may have evicted any block, and a key is empty
    where the copy never had one."""


@dataclass(frozen=True, slots=True)
class Seed:
    """A request of SafeKV's own, which leaves a copy of a promoted prefix in the engine."""

    token_ids: list[int] = field(repr=False)
    """The prefix and one more token, since an engine stores nothing of its last one."""
    adapter: str
    cache_salt: str = SEED_SALT
