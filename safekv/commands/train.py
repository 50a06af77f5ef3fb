"""`safekv train`: trains Tier 2's model, from the hub's encoders or on from existing weights."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from safekv.errors import UserError
from safekv.training.mixture import Mixture
from safekv.training.review_trainer import ReviewTrainer
from safekv.training.rows import read_rows
from safekv.training.trainer import Trainer
from tiers.classifier.device import choose_device
from tiers.classifier.encoder.network import Network, trained_weights
from tiers.classifier.encoder.review_network import ReviewNetwork
from tiers.classifier.encoder.weights import SHIPPED, ModelWeights, read_weights, write_weights

STEPS_PER_CHECKPOINT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="JSON Lines with `text` and `spans`")
    add("--out", type=Path, required=True, metavar="FILE", help="where the weights go")
    add("--start", default="shipped", help="`shipped` (the default), `base` or a file of weights")
    add("--steps", type=_count, default=300, help="of about 1,200 tokens each (default 300)")
    add("--review-steps", type=_count, metavar="STEPS", help="for the reviewer (default: --steps)")
    add("--learning-rate", type=float, default=5e-5, metavar="RATE", help="default 5e-5")
    add("--seed", type=int, default=0)
    add("--threads", type=_positive, default=1)
    add("--hold-out", action="store_true", help="leave out one row and phrase in ten")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError("should be a whole number, 0 or more")
    return int(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("should be a whole number, 1 or more")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    if arguments.out.suffix != ".safetensors" or not arguments.out.parent.is_dir():
        raise UserError("--out should name a .safetensors file in a folder that exists")
    if not 0 < arguments.learning_rate < 0.01:
        raise UserError("--learning-rate should lie between 0 and 0.01")
    steps = arguments.steps
    review_steps = steps if arguments.review_steps is None else arguments.review_steps
    if not steps and (not review_steps or arguments.start == "base"):
        raise UserError("--steps 0 needs --review-steps, and trained weights to --start from")
    files = [read_rows(path) for path in arguments.files]
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The trainer has threads of its own.
    torch.set_flush_denormal(True)
    weights, device = _start(arguments.start), choose_device("auto")
    mixture = Mixture(files, arguments.seed, arguments.hold_out)

    if steps:
        network = Network.of(weights.stages).to(device)
        trainer = Trainer(network, mixture, arguments.seed, arguments.threads)
        for _ in _checkpoints("Stages", trainer.train(steps, arguments.learning_rate), steps):
            weights = weights._replace(stages=trained_weights(network))
            write_weights(arguments.out, weights)
    if review_steps:
        reviewer = ReviewNetwork.of(weights.reviewer).to(device)
        losses = ReviewTrainer(
            reviewer, weights.stages, mixture, arguments.seed, arguments.threads
        ).train(review_steps, arguments.learning_rate)
        for _ in _checkpoints("Reviewer", losses, review_steps):
            write_weights(arguments.out, weights._replace(reviewer=trained_weights(reviewer)))
    print(f"Wrote {arguments.out}. To use it, name it under detector.tier2.model.")
    return 0


def _start(name: str) -> ModelWeights:
    if name == "base":
        return ModelWeights({}, {})
    return read_weights(SHIPPED if name == "shipped" else Path(name))


def _checkpoints(part: str, losses: Iterator[float], steps: int) -> Iterator[None]:
    """Runs the steps under a progress bar, and pauses where the weights should be written."""
    recent = []
    shown = track(losses, part, steps, console=Console(stderr=True), transient=True)
    for step, loss in enumerate(shown, 1):
        recent.append(loss)
        if step % STEPS_PER_CHECKPOINT == 0 or step == steps:
            yield
            print(f"{part}, step {step}: loss {sum(recent) / len(recent):.3f}", file=sys.stderr)
            recent.clear()
