"""The one settings file. docs/reference.md lists its keys."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from configs.section import RelativePath, Section
from configs.state import default_state_dir
from configs.yaml_file import KeyPath, YamlFile
from detector.settings import DetectorSettings
from safekv.embedded.settings import EmbeddedSettings
from safekv.gateway.settings import GatewaySettings

_VARIABLE = re.compile(r"\$\{(\w+)\}")


class Settings(Section):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of this file's format."""
    declared: RelativePath | None = None
    """A file of public prefixes. The detector hands them to every engine, and reloads it."""
    state_dir: RelativePath = Field(default_factory=default_state_dir)
    """The folder for what outlasts a restart. By default, `safekv` under XDG_STATE_HOME."""
    gateway: GatewaySettings = GatewaySettings()
    engine: EmbeddedSettings = EmbeddedSettings()
    detector: DetectorSettings = DetectorSettings()


def load_settings(path: Path | None) -> Settings:
    """`${NAME}` in a value is taken from the environment, which keeps secrets out of the file."""
    if path is None:
        return Settings()
    file = YamlFile.read(path)
    file.content.update(_expand(file, file.content, ()))
    settings = file.validate(Settings)
    for keys in file.lines:
        # `mode:` with its value lost must not quietly mean `live`. An empty section is harmless.
        if _find(file.content, keys) is None and not isinstance(
            _find(settings, keys), BaseModel | tuple
        ):
            raise file.error(keys, "has no value; give it one, or remove the line")
    return settings


def _find(tree: Any, keys: KeyPath) -> Any:
    for key in keys:
        tree = tree[key] if isinstance(key, int) else dict(tree).get(key)
    return tree


def _expand(file: YamlFile, value: Any, keys: KeyPath) -> Any:
    if isinstance(value, dict):
        return {key: _expand(file, item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(file, item, (*keys, position)) for position, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    for name in _VARIABLE.findall(value):
        if name not in os.environ:
            raise file.error(keys, f"the environment variable {name} is not set")
    return _VARIABLE.sub(lambda match: os.environ[match[1]].strip(), value)
