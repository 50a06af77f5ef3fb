"""From what an operator or a safeguard names, to the texts and the votes that a demotion ends."""

from collections.abc import Iterable, Iterator
from functools import cache

from scheduler.demotions import Demotions, Target
from scheduler.engines import Engines
from scheduler.prompts import Prompts
from scheduler.tree import PrefixTree, head, num_blocks
from scheduler.votes import Vote
from serving_hooks.blocks import BYTES_PER_TOKEN, Model


class Targets:
    def __init__(
        self, tree: PrefixTree, prompts: Prompts, engines: Engines, demotions: Demotions
    ) -> None:
        self._tree = tree
        self._prompts = prompts
        self._engines = engines
        self._demotions = demotions

    def of_prefix(self, model: Model, ids: bytes, start: int) -> Target:
        """A prefix, to be private from block `start` on. It has no tokens if none are held."""
        length, promoted = num_blocks(ids), self._tree.promoted_text(model, ids)
        known = (*self._engines.declared, *self._prompts.held)
        texts = (promoted, *(one.tokens for one in known if one.ids.startswith(ids)))
        tokens = next((model.head(t, length) for t in texts if model.num_blocks(t) >= length), b"")
        first_token = model.num_bytes(start) // BYTES_PER_TOKEN
        return Target(tokens, self._text(model, tokens), first_token)

    def of_all(self, listed: Iterable[tuple[Model, bytes]]) -> Iterator[Target]:
        """Every shared prefix, and every prompt that is held."""
        held = ((one.model, one.tokens) for one in self._prompts.held)
        return self._without_headers([*listed, *held])

    def of_account(self, account: str) -> Iterator[Target]:
        """The promoted text that an account has voted for, and its prompts that are held."""
        votes = self._prompts.votes.standing.of_account(account)
        promoted = ((one.model, self._tree.promoted_text(one.model, one.ids)) for one in votes)
        held = ((one.model, one.tokens) for one in self._prompts.held.of_account(account))
        return self._without_headers([*promoted, *held])

    def is_header(self, model: Model, tokens: bytes) -> bool:
        """Whether this is only what a chat template prints before any message."""
        renderings = (e.rendered for e in self._engines if e.model == model and e.rendered)
        text = self._text(model, tokens)
        return any(
            header.startswith(tokens) or (text and self._text(model, header).startswith(text))
            for header in {header for rendered in renderings for header in rendered.headers}
        )

    def void_votes(self, targets: list[Target], blocks: bytes, reason: str) -> None:
        """Cut the votes of the prompts that a new demotion covers.

        A vote may end within one of `targets`, and then cannot show whether its prompt went on
        like that. It is cut too, unless that prompt is still held and is not covered.
        """
        tree, held = self._tree, self._prompts.held
        spared = {(r.account, head(r.ids, r.num_voted)) for r in held if r.demoted_from is None}
        ids_of, text_of = cache(tree.ids_of), cache(self._text)

        @cache
        def find(model: Model, ids: bytes) -> int | None:
            covered = self._demotions.find(model, tree.promoted_text(model, ids), ids)
            return covered.start if covered else None

        def may_go_on_like(vote: Vote, known: bytes, target: Target) -> bool:
            model, ids = vote.model, ids_of(vote.model, target.tokens) or blocks
            is_same_day = target.tokens.startswith(known)
            if not (is_same_day or (target.text and target.text.startswith(text_of(model, known)))):
                return False
            num_known = model.num_blocks(known)
            if num_known and (num_known == num_blocks(vote.ids) or num_known >= num_blocks(ids)):
                return True
            return bool(ids) and (vote.ids.startswith(ids) or ids.startswith(vote.ids))

        def limit_of(vote: Vote) -> int:
            model, known = vote.model, tree.promoted_text(vote.model, vote.ids)
            if (vote.account, vote.ids) not in spared:
                if (start := find(model, head(vote.ids, model.num_blocks(known)))) is not None:
                    return start
                for target in targets:
                    if not target.offset and may_go_on_like(vote, known, target):
                        return max(0, target.start - model.lookahead) // model.block_size
            return num_blocks(vote.ids)

        self._prompts.votes.cut_all(limit_of, reason)

    def _text(self, model: Model, tokens: bytes) -> bytes:
        return self._demotions.text_of(model, tokens)

    def _without_headers(self, texts: Iterable[tuple[Model, bytes]]) -> Iterator[Target]:
        """A header is left out, since every prompt on its model begins with it."""
        for model, tokens in {(m, m.head(tokens, m.num_blocks(tokens))) for m, tokens in texts}:
            if tokens and not self.is_header(model, tokens):
                yield Target(tokens, self._text(model, tokens))
