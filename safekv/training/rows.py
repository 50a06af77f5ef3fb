"""Labelled JSON Lines, for training and for measuring."""

import zlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from configs.yaml_file import FileError, read_text

MAX_FILE_BYTES = 2**30
HELD_OUT_ONE_IN = 10


class LabelledSpan(BaseModel):
    start: int
    end: int
    type: str = ""
    kind: Literal["identifier", "secret", "attribute", "weak"] = Field("identifier", alias="class")


class Row(BaseModel):
    text: str
    lang: str = "en"
    spans: list[LabelledSpan]


def is_held_out(text: str) -> bool:
    return zlib.crc32(text.encode(errors="replace")) % HELD_OUT_ONE_IN == 0


def read_rows(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(read_text(path, MAX_FILE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            row = Row.model_validate_json(line)
        except ValidationError as error:
            fault = error.errors()[0]
            key = "".join(f"{part}: " for part in fault["loc"] if isinstance(part, str))
            raise FileError(f"{path}:{number}: {key}{fault['msg']}") from None
        if not all(0 <= span.start < span.end <= len(row.text) for span in row.spans):
            raise FileError(f"{path}:{number}: a span is empty, or lies outside the text")
        if row.text.strip():
            rows.append(row)
    return rows
