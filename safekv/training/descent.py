"""Gradient descent, with a step's passes spread over threads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from safekv.training.items import Item
from tiers.classifier.encoder.network import Batch

PASSES_PER_STEP = 4
"""A pass holds examples of one length, and has a thread to itself. A step mixes lengths."""

Pass = tuple[list[Item], Batch]
Loss = Callable[[list[Item], Batch], Tensor]


class Descent:
    def __init__(self, network: nn.Module, speeds: Mapping[str, float], threads: int) -> None:
        """`speeds` multiply the learning rate of the network's parts."""
        self._network = network
        self.threads = ThreadPoolExecutor(threads, initializer=_prepare_thread)
        groups = [
            {"params": list(part.parameters()), "speed": speeds.get(name, 1)}
            for name, part in network.named_children()
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def train(
        self, loss: Loss, passes: Iterator[Pass], steps: int, learning_rate: float
    ) -> Iterator[float]:
        """Yields the loss after each step, and ends the threads after the last."""
        warm_steps = min(30, steps // 10) + 1
        with self.threads:
            for step in range(steps):
                share = min((step + 1) / warm_steps, 1, 1.5 * (1 - step / steps))
                for group in self._optimiser.param_groups:
                    group["lr"] = share * group["speed"] * learning_rate
                some = [next(passes) for _ in range(PASSES_PER_STEP)]
                yield self.update(self._network, loss, some)

    def update(self, part: nn.Module, loss: Loss, passes: Sequence[Pass]) -> float:
        """Gradients are added up in a fixed order, so the number of threads changes nothing."""
        parameters = list(part.parameters())
        num_items = sum(len(items) for items, _ in passes)

        def differentiate(one: Pass) -> tuple[float, Sequence[Tensor | None]]:
            value = loss(*one) / num_items
            return value.item(), torch.autograd.grad(value, parameters, allow_unused=True)

        values, gradients = zip(*self.threads.map(differentiate, passes), strict=True)
        for parameter, shares in zip(parameters, zip(*gradients, strict=True), strict=True):
            for share in (share for share in shares if share is not None):
                so_far = parameter.grad
                parameter.grad = share.contiguous() if so_far is None else so_far + share
        nn.utils.clip_grad_norm_(parameters, 1)
        self._optimiser.step()
        self._optimiser.zero_grad()
        return float(sum(values))


def _prepare_thread() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
