"""The embedded engine's settings. Importing this does not import torch."""

from typing import Annotated, Self

from pydantic import ByteSize, Field, model_validator

from configs.section import RelativePath, Section


class CacheSettings(Section):
    """Sizes are bytes, or text such as `512MiB`."""

    device_bytes: Annotated[ByteSize, Field(ge=0)] = ByteSize(2 * 2**30)
    """KV kept where the model runs."""
    host_bytes: Annotated[ByteSize, Field(ge=0)] = ByteSize(0)
    """KV moved from the device to main memory. Of use only with a GPU."""
    disk_bytes: Annotated[ByteSize, Field(ge=0)] = ByteSize(0)
    """KV moved on to disk. Prompts can be recovered from it, and it is not encrypted."""
    disk_folder: RelativePath | None = None
    """Where the disk tier makes its own folder, which it removes on exit."""

    @model_validator(mode="after")
    def _disk_has_a_folder(self) -> Self:
        if self.disk_bytes and not self.disk_folder:
            raise ValueError("`disk_bytes` needs `disk_folder`")
        return self


class EmbeddedSettings(Section):
    model: Annotated[str, Field(min_length=1, max_length=1024)] = (
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    )
    """A Hugging Face causal model with full attention, by name or folder."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    threads: Annotated[int, Field(ge=1)] | None = None
    """CPU threads for the model. By default torch chooses."""
    block_size: Annotated[int, Field(ge=1, le=1024)] = 16
    """Tokens in a block, the unit in which KV is cached and lent."""
    max_context_tokens: Annotated[int, Field(ge=2)] = 8192
    """The most tokens in a prompt and its reply together. The model's own limit also holds."""
    max_waiting_requests: Annotated[int, Field(ge=0)] = 64
    """Requests run one at a time. Past this many waiting, the account with the most gets a 503."""
    cache: CacheSettings = CacheSettings()
    """The byte budgets of the KV cache."""
