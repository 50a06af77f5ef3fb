"""Harmless text for the workloads: a small built-in set, or the documents of a folder."""

import json
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path

import yaml

from safekv.errors import UserError

DOCUMENT_CHARS = 500
"""A document is cut to this length, so that a corpus changes the text and not the workload."""
_SUFFIXES = (".txt", ".md", ".jsonl")


@dataclass(frozen=True)
class PublicTexts:
    platform: str
    tools: list[str]
    documents: list[str]
    questions: list[str]


def load_texts(corpus: Path | None = None) -> PublicTexts:
    built_in = yaml.safe_load((files(__package__) / "public_texts.yaml").read_text("utf-8"))
    texts = PublicTexts(**built_in | {"tools": [_schema(*tool) for tool in built_in["tools"]]})
    return replace(texts, documents=_read_folder(corpus)) if corpus else texts


def _schema(name: str, description: str, argument: str, meaning: str) -> str:
    properties = {argument: {"type": "string", "description": meaning}}
    parameters = {"type": "object", "properties": properties, "required": [argument]}
    return json.dumps({"name": name, "description": description, "parameters": parameters})


def _read_folder(folder: Path) -> list[str]:
    paths = sorted(p for p in folder.rglob("*") if p.suffix.lower() in _SUFFIXES and p.is_file())
    documents = (text.strip()[:DOCUMENT_CHARS] for path in paths for text in _read_file(path))
    if found := list(dict.fromkeys(filter(None, documents))):
        return found
    raise UserError(f"{folder} is not a folder with text in files named {', '.join(_SUFFIXES)}")


def _read_file(path: Path) -> list[str]:
    try:
        start = path.read_bytes()[:2]
        text = path.read_text("utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as text: {type(error).__name__}") from None
    if path.suffix.lower() != ".jsonl":
        return [text]
    lines = enumerate(text.split("\n"), 1)
    return [_text_of(line, f"{path}:{number}") for number, line in lines if line.strip()]


def _text_of(line: str, place: str) -> str:
    try:
        text: str = json.loads(line)["text"]
        return text.encode().decode()
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f'{place}: expected a JSON object with a string under "text"') from None
