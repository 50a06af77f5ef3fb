"""`safekv train`: trains Tier 2's model, from the hub's encoder or on from existing weights."""

import argparse
import sys
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from safekv.errors import UserError
from safekv.training.mixture import Mixture
from safekv.training.rows import read_rows
from safekv.training.trainer import Trainer
from tiers.classifier.device import choose_device
from tiers.classifier.encoder.network import Network, trained_weights
from tiers.classifier.encoder.scorer import EncoderScorer
from tiers.classifier.encoder.weights import SHIPPED, read_weights, write_weights
from tiers.settings import ClassifierSettings

STEPS_PER_CHECKPOINT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="JSON Lines with `text` and `spans`")
    add("--out", type=Path, required=True, metavar="FILE", help="where the weights go")
    add("--start", default="shipped", help="`shipped` (the default), `base` or a file of weights")
    add("--steps", type=_positive, default=300, help="how many updates (default 300)")
    add("--batch", type=_positive, default=1, help="a step has this many times 1,200 tokens")
    add("--learning-rate", type=float, default=5e-5, metavar="RATE", help="default 5e-5")
    add("--seed", type=int, default=0, help="decides the examples and their order")
    add("--threads", type=_positive, default=1, help="and as many processes to draw examples")
    add("--hold-out", action="store_true", help="leave out one row and phrase in ten")


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("should be a whole number, 1 or more")
    return int(text)


def run(arguments: argparse.Namespace) -> int:
    if arguments.out.suffix != ".safetensors" or not arguments.out.parent.is_dir():
        raise UserError("--out should name a .safetensors file in a folder that exists")
    if not 0 < arguments.learning_rate < 0.01:
        raise UserError("--learning-rate should lie between 0 and 0.01")
    files = [read_rows(path) for path in arguments.files]
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)  # The trainer has threads of its own.
    torch.set_flush_denormal(True)
    if arguments.start == "base":
        network, scorer = Network.of({}), None
    else:
        start = SHIPPED if arguments.start == "shipped" else Path(arguments.start)
        network = Network.of(read_weights(start))
        scorer = EncoderScorer(ClassifierSettings(model=str(start), device="cpu"))
    network.to(choose_device("auto"))
    mixture = Mixture(files, arguments.seed, arguments.hold_out, scorer)
    trainer = Trainer(network, mixture, arguments.seed, arguments.threads, arguments.batch)

    steps, recent = arguments.steps, []
    losses = trainer.train(steps, arguments.learning_rate)
    shown = track(losses, "Training", steps, console=Console(stderr=True), transient=True)
    for step, loss in enumerate(shown, 1):
        recent.append(loss)
        if step % STEPS_PER_CHECKPOINT == 0 or step == steps:
            write_weights(arguments.out, trained_weights(network))
            print(f"Step {step}: loss {sum(recent) / len(recent):.3f}", file=sys.stderr)
            recent.clear()
    print(f"Wrote {arguments.out}. To use it, name it under detector.tier2.model.")
    return 0
