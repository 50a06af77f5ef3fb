"""Reads a YAML file that a user wrote into a pydantic model. Errors name the key and the line."""

import codecs
import difflib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

MAX_FILE_BYTES = 8 * 2**20
MAX_DEPTH = 16

Model = TypeVar("Model", bound=BaseModel)
KeyPath = tuple[str | int, ...]


class FileError(ValueError):
    """A user's file cannot be used. The message says where and why, and quotes no value."""


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES, source: BinaryIO | None = None) -> str:
    """Decode UTF-8, with or without a BOM, or UTF-16 with one. Line ends are left as they are.

    An open `source` is read in place of `path`.
    """
    try:
        with nullcontext(source) if source else path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise FileError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise FileError(f"{path}:{line}: not valid UTF-8; save the file as UTF-8") from None


@dataclass(frozen=True)
class YamlFile:
    """A parsed file that remembers the line of each key.

    Keys are read in lower case. Values stay strings until the model gives them a type, so that
    a tenant named `no` or a key of `0123` is not turned into something else.
    """

    path: Path
    content: dict[str, Any]
    lines: dict[KeyPath, int]

    @classmethod
    def read(cls, path: Path) -> "YamlFile":
        text = read_text(path)
        try:
            _refuse_deep_nesting(path, text)
            root = yaml.compose(text, _LOADER)
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or "it holds a control character"
            line = f":{mark.line + 1}" if mark else ""
            if mark and _has_odd_space(text, mark.line):
                problem += "; use plain spaces here, not tabs or no-break spaces"
            raise FileError(f"{path}{line}: not valid YAML: {problem}") from None
        file = cls(path, {}, {(): 1})
        content = file._build(root, ()) if root else None
        if not isinstance(content, dict | None):
            raise file.error((), "expected lines of the form `key: value`")
        file.content.update(content or {})
        return file

    def validate(self, model: type[Model]) -> Model:
        """Validators find the file's folder in their context, to resolve relative paths."""
        try:
            return model.model_validate(self.content, context={"folder": self.path.parent})
        except ValidationError as error:
            faults = (self.error(fault["loc"], _explain(fault, model)) for fault in error.errors())
            raise FileError("\n".join(map(str, faults))) from None

    def error(self, keys: Sequence[str | int], problem: str) -> FileError:
        nearest = tuple(keys)
        while nearest not in self.lines:
            nearest = nearest[:-1]
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
        subject = f"{name.removeprefix('.')}: " if keys else ""
        return FileError(f"{self.path}:{self.lines[nearest]}: {subject}{problem}")

    def _build(self, node: yaml.Node, keys: KeyPath) -> Any:
        if isinstance(node, yaml.SequenceNode):
            for position, item in enumerate(node.value):
                self.lines[(*keys, position)] = item.start_mark.line + 1
            return [self._build(item, (*keys, n)) for n, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for key_node, value_node in node.value:
                key = key_node.value.strip().lower() if isinstance(key_node.value, str) else "?"
                first_line = self.lines.get((*keys, key))
                self.lines[(*keys, key)] = key_node.start_mark.line + 1
                if first_line:
                    raise self.error((*keys, key), f"given twice, first on line {first_line}")
                # A section whose lines are all commented out keeps its defaults.
                if (value := self._build(value_node, (*keys, key))) is not None:
                    mapping[key] = value
            return mapping
        return None if node.tag == "tag:yaml.org,2002:null" else node.value


_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def _has_odd_space(text: str, line: int) -> bool:
    """The parser may notice only on the line after."""
    near = "".join(text.splitlines()[max(0, line - 1) : line + 1])
    return "\t" in near or "\xa0" in near


def _refuse_deep_nesting(path: Path, text: str) -> None:
    """Aliases count as well: a few lines of them can expand without bound."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent):
            problem = "aliases are not supported; put a value that starts with * in quotes"
        elif depth > MAX_DEPTH:
            problem = f"nested deeper than the limit of {MAX_DEPTH}"
        else:
            continue
        line = f":{event.start_mark.line + 1}" if event.start_mark else ""
        raise FileError(f"{path}{line}: {problem}")


def _explain(fault: ErrorDetails, model: type[BaseModel]) -> str:
    if fault["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        sections = [schema, *schema.get("$defs", {}).values()]
        known = {key for section in sections for key in section.get("properties", ())}
        key = str(fault["loc"][-1])
        if "\xa0" in key:
            return "use plain spaces here, not no-break spaces"
        if key in known:
            return "this key belongs in another section; check its indentation"
        close = difflib.get_close_matches(key, known, n=1)
        return f"unknown key; did you mean `{close[0]}`?" if close else "unknown key"
    if fault["type"] == "missing":
        return "this key is required"
    if fault["type"] == "model_type":
        return "expected indented lines of the form `key: value`"
    return fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
