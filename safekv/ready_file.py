"""The file through which a service tells scripts, and other commands, where it listens."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safekv.errors import UserError


@contextmanager
def ready_file(path: Path | None) -> Iterator[Callable[[Mapping[str, object]], None]]:
    """Yields its writer. The file appears whole, for its owner's eyes only, and goes at the end."""
    if path is None:
        yield lambda content: None
        return
    try:
        path.unlink(missing_ok=True)
        handle, draft = tempfile.mkstemp(prefix=f".{path.name}", dir=path.parent)
    except OSError as error:
        raise UserError(f"--ready-file: cannot write {path}: {error.strerror}") from None
    os.close(handle)

    def write(content: Mapping[str, object]) -> None:
        Path(draft).write_text(json.dumps(content, indent=2) + "\n")
        Path(draft).replace(path)

    try:
        yield write
    finally:
        for leftover in (Path(draft), path):
            leftover.unlink(missing_ok=True)
