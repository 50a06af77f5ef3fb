"""The base of every section of a settings or rule file."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr, ValidationInfo

MIN_SECRET_BYTES = 16


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


def from_settings_folder(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


def check_secret(secret: SecretStr, min_bytes: int = MIN_SECRET_BYTES) -> SecretStr:
    # A secret read from a file often ends in a newline on one replica and not on another.
    text = secret.get_secret_value().strip()
    if len(text.encode()) < min_bytes:
        raise ValueError(f"needs at least {min_bytes} bytes. Try `openssl rand -hex 32`")
    return SecretStr(text)


Secret = Annotated[SecretStr, AfterValidator(check_secret)]
RelativePath = Annotated[Path, AfterValidator(from_settings_folder)]
