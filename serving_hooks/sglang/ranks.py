"""Keeps the ranks of one engine in step: if their matches differed, their collectives would hang.

The first rank alone hears the detector and reads the clock. What it learns travels in the broadcast
that carries new requests, so every rank applies it before the same scheduling pass.
"""

from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import Any

from sglang.srt.managers.scheduler_components.request_receiver import SchedulerRequestReceiver
from sglang.srt.runtime_context import get_parallel

from serving_hooks.hook import Update
from serving_hooks.settings import HookSettings

_stock_broadcast = SchedulerRequestReceiver._broadcast_reqs_across_ranks


def is_follower() -> bool:
    """False where requests arrive. Each data-parallel replica has such a rank."""
    parallel = get_parallel()
    return bool(parallel.pp_rank or parallel.attn_cp_rank or parallel.attn_tp_rank)


def agree_on_secret(context: Any, settings: HookSettings) -> str:
    """A random text that all ranks share. Raises `ValueError` if they would lend differently."""
    secret = token_hex(16)
    if context.tp_size == 1:
        return secret
    declared = sha256(Path(settings.declared).read_bytes()).digest() if settings.declared else b""
    own = (settings.mode, settings.reserve, declared, bool(declared and settings.detector))
    secrets, all_settings = zip(*context.tp_group.all_gather_object((secret, own)), strict=True)
    if len(set(all_settings)) > 1:
        raise ValueError(
            "SafeKV refuses to start: SAFEKV_MODE, SAFEKV_DETECTOR, SAFEKV_RESERVE and "
            "the file that SAFEKV_DECLARED names must be the same on every node."
        )
    return str(secrets[0])


def extend_broadcast() -> None:
    # `recv_requests` would be the public place, but it drops its argument on the passes it skips.
    SchedulerRequestReceiver._broadcast_reqs_across_ranks = _broadcast


def _broadcast(receiver: Any, received: list[Any] | None, local: list[Any] | None = None) -> Any:
    cache = receiver.request_retirer.tree_cache
    if received is not None and (update := cache.hook.poll(cache.load)):
        local = [*(local or ()), update]
    inputs: list[Any] = []
    for message in _stock_broadcast(receiver, received, local):
        if isinstance(message, Update):
            cache.hook.apply(message)
        else:
            inputs.append(message)
    return inputs
