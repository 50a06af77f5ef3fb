"""`safekv train`: trains Tier 2's model, from the base encoder or on from existing weights."""

import argparse
import sys
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from safekv.errors import UserError
from safekv.training.mixture import Mixture
from safekv.training.pretrained import pretrained
from safekv.training.rows import read_rows
from safekv.training.trainer import Trainer
from tiers.device import choose_device
from tiers.encoder.network import Network
from tiers.encoder.weights import SHIPPED, read_weights, write_weights

STEPS_PER_CHECKPOINT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", type=Path, metavar="FILE", help="JSON Lines with `text` and `spans`")
    add("--out", type=Path, required=True, metavar="FILE", help="where the weights go")
    add("--start", default="shipped", help="`shipped` (the default), `base` or a file of weights")
    add("--steps", type=_positive, default=300, help="of about 1,200 tokens each (default 300)")
    add("--learning-rate", type=float, default=5e-5, metavar="RATE", help="default 5e-5")
    add("--seed", type=int, default=0)
    add("--threads", type=_positive, default=1)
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
        network = pretrained()
    else:
        start = SHIPPED if arguments.start == "shipped" else Path(arguments.start)
        network = Network.of(read_weights(start))
    network.to(choose_device("auto"))

    mixture = Mixture(files, arguments.seed, arguments.hold_out)
    trainer = Trainer(network, mixture, arguments.seed, arguments.threads)
    steps = trainer.train(arguments.steps, arguments.learning_rate)
    losses = []
    shown = track(steps, "Training", arguments.steps, console=Console(stderr=True), transient=True)
    for step, loss in enumerate(shown, 1):
        losses.append(loss)
        if step % STEPS_PER_CHECKPOINT == 0 or step == arguments.steps:
            write_weights(arguments.out, trainer.weights())
            print(f"step {step}: loss {sum(losses) / len(losses):.3f}", file=sys.stderr)
            losses.clear()
    print(f"Wrote {arguments.out}. To use it, name it under detector.tier2.model.")
    return 0
