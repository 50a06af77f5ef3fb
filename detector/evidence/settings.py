"""The `detector.audit` section of the settings file."""

from typing import Annotated, Self

from pydantic import ByteSize, Field, model_validator

from configs.section import RelativePath, Secret, Section


class AuditSettings(Section):
    folder: RelativePath | None = None
    """Where the log's files go. With none, no log is kept."""
    key: Secret | None = None
    """Signs each record. Whoever has it can verify the log, and could forge one."""
    max_file_bytes: Annotated[ByteSize, Field(ge=1024)] = ByteSize(64 * 2**20)
    """A file that has grown past this is closed, and the next one begun."""
    keep_days: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """When a file is begun, those older than this are deleted. With none, all are kept."""

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if self.folder and not self.key:
            raise ValueError("a folder needs a `key`. Try `openssl rand -hex 32`")
        return self

    @property
    def key_bytes(self) -> bytes:
        return self.key.get_secret_value().encode() if self.key else b""
