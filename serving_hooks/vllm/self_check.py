"""A few requests, run on a spare scheduler before an untested vLLM may share."""

from collections.abc import Callable, Sequence

from serving_hooks.hook import Hook
from serving_hooks.scope import derive_salt
from serving_hooks.scripted import ScriptedDetector
from serving_hooks.vllm.support import RefusedError

Serve = Callable[[Sequence[int], str | None], int]
"""Runs any seeds, and then a prompt under a salt. Returns how many of its tokens were cached."""


class SelfCheckError(Exception):
    pass


def check_isolation(serve: Serve, block_size: int, lookahead: int) -> None:
    salts = (derive_salt(bytes(16), "owner"), derive_salt(bytes(16), "stranger"), None, None)
    prompt = [1] * (3 * block_size + lookahead + 1)
    if any(serve(prompt, salt) for salt in salts):
        raise RefusedError("in its self-check, this vLLM served one tenant another's blocks.")


def check_lending(serve: Serve, hook: Hook, block_size: int) -> None:
    prompt = [2] * (3 * block_size + hook.model.lookahead + 1)
    head, detector = prompt[: -block_size - 1], ScriptedDetector(hook)

    def expect(tenant: str, num_blocks: int, moment: str) -> None:
        if (cached := serve(prompt, derive_salt(bytes(16), tenant))) != num_blocks * block_size:
            raise SelfCheckError(f"the {tenant} found {cached} tokens {moment}")

    expect("owner", 0, "in an empty cache")
    detector.promote(head)
    expect("borrower", 2, "of two promoted blocks")
    expect("borrower", 3, "on its repeat")
    detector.demote(head)
    expect("stranger", 0, "after the demotion")
    expect("owner", 3, "on its repeat")
    if hook.counters["hook_faults"] or not hook.counters["borrowed_tokens"]:
        raise SelfCheckError("the hook had a fault, or counted no loan")
