"""`safekv label`: lets a larger model mark the private spans that training rows lack."""

import argparse
from pathlib import Path

from safekv.errors import UserError
from safekv.training.rows import read_rows
from safekv.training.teacher import with_teachers_spans
from tiers.classifier.hub_model import HubScorer
from tiers.classifier.second_reader import IGNORED_LABELS
from tiers.settings import ClassifierSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="JSON Lines with `text` and `spans`")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where the new files go")
    add(
        "--teacher",
        default=ClassifierSettings().second_model,
        metavar="MODEL",
        help="a Hugging Face token classifier (default %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    files = {arguments.out / path.name: read_rows(path) for path in arguments.files}
    if len(files) < len(arguments.files):
        raise UserError("two of the files have the same name")
    if existing := next(filter(Path.exists, files), None):
        raise UserError(f"{existing} exists; name another folder under --out")
    try:
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"--out: {error.strerror}") from None
    teacher = HubScorer(arguments.teacher, ClassifierSettings(), "--teacher", IGNORED_LABELS)
    for path, rows in files.items():
        taught = with_teachers_spans(rows, teacher)
        path.write_text("".join(f"{r.model_dump_json(by_alias=True)}\n" for r in taught), "utf-8")
        added = sum(len(row.spans) for row in taught) - sum(len(row.spans) for row in rows)
        print(f"Wrote {path}, with {added} more spans.")
    return 0
