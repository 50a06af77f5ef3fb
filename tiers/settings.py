"""The settings of the three tiers. Importing this loads no model and no rule."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from configs.section import RelativePath, Section, from_settings_folder

Probability = Annotated[float, Field(gt=0, le=1)]


class RuleSettings(Section):
    files: tuple[RelativePath, ...] = ()
    """Your own rule files, relative to the settings file."""
    defaults: bool = True
    """Whether the rules that ship with SafeKV apply as well."""


class ClassifierSettings(Section):
    model: str | None = None
    """In place of the model that ships with SafeKV: a .safetensors file from `safekv train`,
    relative to the settings file, or a Hugging Face token classifier, by name or folder."""
    prompted: bool = False
    """`model` is a chat model, and is asked about each window. Llama-3.2-1B-Instruct by default."""
    second_reader: Literal["auto"] | bool = "auto"
    """Whether `second_model` reads every window too. `auto` means on a GPU, beside SafeKV's own
    model."""
    second_model: str = "openai/privacy-filter"
    """A Hugging Face token classifier, by name or folder. The default is a 2.8 GB download."""
    low: Probability = 0.35
    """Scores under this are clear."""
    high: Probability = 0.65
    """Scores from this up are private. Those between the two go to Tier 3."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU where there is one."""
    threads: Annotated[int, Field(ge=1)] = 1
    """CPU threads for each replica."""
    batch_size: Annotated[int, Field(ge=1)] = 32
    """The most windows that a GPU reads at once. `safekv bench detector --device` tries several."""

    @property
    def is_own_model(self) -> bool:
        return not self.prompted and (self.model is None or self.model.endswith(".safetensors"))

    @model_validator(mode="before")
    @classmethod
    def _without_review(cls, given: Any) -> Any:
        """Version 1 of the settings file may hold `review`, which no longer sets anything."""
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if key != "review"}
        return given

    @field_validator("model")
    @classmethod
    def _find_weights(cls, model: str | None, info: ValidationInfo) -> str | None:
        if model is None or not model.endswith(".safetensors"):
            return model
        return str(from_settings_folder(Path(model), info))

    @model_validator(mode="after")
    def _thresholds_are_ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` must not be above `high`")
        return self


class ValidatorSettings(Section):
    enabled: bool = True
    """Without Tier 3, what Tier 2 doubts stays private."""
    url: str | None = None
    """The base URL of an OpenAI-compatible server, ending in /v1. Without it, Tier 3 is off."""
    model: str | None = None
    """The model to ask. By default, the first that the server lists."""
    api_key: SecretStr | None = None
    """Sent as a bearer token."""
    timeout_seconds: Annotated[float, Field(gt=0)] = 30
    """For one question, its wait for a free slot included."""
    max_thinking_tokens: Annotated[int, Field(ge=1)] = 1024
    """For a model that cannot be told not to think. A longer thought leaves the doubt private."""
    concurrency: Annotated[int, Field(ge=1)] = 4
    """The most questions that the server is asked at once."""
    history_chars: Annotated[int, Field(ge=0)] = 2000
    """How much of the text before a doubtful span the model is shown."""
    max_doubts: Annotated[int, Field(ge=1)] = 8
    """The most questions about one text. Further doubts stay private."""
    clear_below: Annotated[float, Field(gt=0, le=0.5)] = 0.3
    """The highest cut-off that calibration may choose for the model's probability of "private"."""
    cooldown_seconds: Annotated[float, Field(gt=0)] = 15
    """How long a failing server is left alone."""

    @property
    def is_on(self) -> bool:
        return self.enabled and self.url is not None

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and not url.lower().startswith(("http://", "https://")):
            raise ValueError("should start with http:// or https://")
        return url and url.rstrip("/")


class TierSettings(Section):
    tier1: RuleSettings = RuleSettings()
    """Rules: patterns, checksums and keyword lists."""
    tier2: ClassifierSettings = ClassifierSettings()
    """The token classifier."""
    tier3: ValidatorSettings = ValidatorSettings()
    """The LLM that settles the classifier's doubts."""
