"""What an engine tells the hook about one request."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from serving_hooks.blocks import BYTES_PER_TOKEN, pack_tokens
from serving_hooks.scope import Policy, Scope
from serving_hooks.wire import Barrier


@dataclass(slots=True, eq=False, repr=False)
class Prompt:
    """One request's prompt. The engine keeps it for as long as the request lasts."""

    salt: str
    token_ids: Sequence[int]
    """The prompt up to its first image, audio or embedding, and no generated token."""
    is_whole: bool = True
    """False if `token_ids` stops short of the prompt's end."""
    may_vote: bool = True
    """False if generated tokens may be among `token_ids`. The request then only borrows."""
    barrier: Barrier | None = None
    """What keeps the request from sharing, whatever its policy says."""
    is_recorded: bool = False
    """Whether it has been counted. The second half of a prefill/decode split starts out so."""
    scope: Scope = field(init=False)
    policy: Policy = field(init=False)
    _packed: bytes = field(init=False, default=b"")

    def __post_init__(self) -> None:
        self.scope = Scope.from_salt(self.salt)
        if not self.scope.account:
            self.barrier = Barrier.FOREIGN_SALT
        self.policy = Policy.ISOLATED if self.barrier else self.scope.policy

    def head(self, num_tokens: int) -> bytes:
        """So many leading tokens, packed. The rest of a long conversation is never touched."""
        if len(self._packed) < min(num_tokens, len(self.token_ids)) * BYTES_PER_TOKEN:
            self._packed = pack_tokens(self.token_ids[:num_tokens])
        return self._packed[: num_tokens * BYTES_PER_TOKEN]
