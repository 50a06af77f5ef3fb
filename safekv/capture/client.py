"""A client's file: how to install the client, point it at an endpoint and ask one question."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from pydantic import Field, field_validator

import configs
from configs.section import Section
from configs.yaml_file import YamlFile

SHIPPED = {path.stem: path for path in sorted(Path(configs.__file__).parent.glob("clients/*.yaml"))}


class HomeFile(Section):
    path: str
    """Relative to the home."""
    text: str

    @field_validator("path")
    @classmethod
    def _is_in_the_home(cls, text: str) -> str:
        path = PurePosixPath(text)
        if path.is_absolute() or ".." in path.parts or not path.name or text.startswith("~"):
            raise ValueError("should be relative to the home, such as .config/app.json")
        return text


class Program(Section):
    """What one run starts. docs/capture.md lists the `{placeholders}` that its texts may hold."""

    command: Annotated[tuple[str, ...], Field(min_length=1)]
    variables: tuple[Annotated[str, Field(pattern=r"^\w+=")], ...] = ()
    """Each as NAME=VALUE."""
    files: tuple[HomeFile, ...] = ()


class Client(Program):
    version: Literal["1"] = "1"
    """Of the file's format."""
    registry: Literal["npm", "pypi"]
    package: Annotated[str, Field(pattern=r"^(@\w[\w.-]*/)?\w[\w.-]*$")]
    terminal_command: tuple[str, ...] = ()
    """Starts its interactive mode with a first question, if that mode sends other tools."""


def read_client(path: Path) -> Client:
    return YamlFile.read(path).validate(Client)
