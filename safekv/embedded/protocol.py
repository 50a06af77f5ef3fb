"""The requests of OpenAI's API that the engine takes, and its errors."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictInt, ValidationError, field_validator, model_validator

_NEUTRAL_VALUES: dict[str, tuple[Any, ...]] = {
    "audio": (),
    "best_of": (1,),
    "echo": (False,),
    "frequency_penalty": (0,),
    "functions": ([],),
    "logit_bias": ({},),
    "modalities": (["text"],),
    "n": (1,),
    "presence_penalty": (0,),
    "prompt_embeds": (),
    "prompt_logprobs": (),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_calls": ([],),
    "tools": ([],),
}
"""Fields that are refused unless they ask for nothing. Other unknown fields are ignored."""


class ApiError(Exception):
    """Its message goes to the client, and never quotes the request."""

    def __init__(
        self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = "invalid_request_error" if status < 500 else "server_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    @classmethod
    def too_long(cls, max_context_tokens: int) -> "ApiError":
        return cls(
            f"The prompt and its reply together must fit in {max_context_tokens} tokens.",
            code="context_length_exceeded",
        )


class _Object(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        given = {name: value for name, value in fields.items() if value is not None}
        for name, neutral in _NEUTRAL_VALUES.items():
            if name in given and given[name] not in neutral:
                raise ApiError(
                    f"The embedded engine does not support `{name}`.",
                    param=name,
                    code="unsupported_parameter",
                )
        return given


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(_Object):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[TextPart], Field(fail_fast=True)]

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    def for_template(self) -> dict[str, str]:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": "\n".join(part.text for part in self.content)}


class StreamOptions(_Object):
    include_usage: bool = False


NumLogprobs = Annotated[int, Field(ge=0, le=20)]
Stop = Annotated[str, Field(min_length=1, max_length=256)]


class Request(_Object):
    model: str | None = None
    cache_salt: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Field(ge=0, le=1)] = 1.0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: Annotated[list[Stop], Field(max_length=16)] = []
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        param = ".".join(map(str, first["loc"])) or None
        raise ApiError(f"{param or 'The body'}: {first['msg']}", param=param)

    @property
    def num_logprobs(self) -> int | None:
        """How many of the likeliest tokens to report. None if no log-probability is wanted."""
        return None


class ChatRequest(Request):
    messages: Annotated[list[Message], Field(min_length=1, max_length=10_000, fail_fast=True)]
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    logprobs: bool = False
    top_logprobs: NumLogprobs = 0

    @model_validator(mode="after")
    def _settle(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise ApiError("`top_logprobs` needs `logprobs` to be true.", param="top_logprobs")
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return self

    @property
    def num_logprobs(self) -> int | None:
        return self.top_logprobs if self.logprobs else None


class TextRequest(Request):
    prompt: str | Annotated[list[StrictInt], Field(fail_fast=True)]
    max_tokens: Annotated[int, Field(ge=1)] | None = 16
    logprobs: NumLogprobs | None = None

    @field_validator("prompt", mode="wrap")
    @classmethod
    def _is_one_prompt(cls, prompt: Any, validate: Any) -> Any:
        is_batch_of_one = type(prompt) is list and len(prompt) == 1 and type(prompt[0]) is not int
        try:
            return validate(prompt[0] if is_batch_of_one else prompt)
        except ValidationError:
            raise ApiError(
                "`prompt` should be one text or one list of token ids.", param="prompt"
            ) from None

    @property
    def num_logprobs(self) -> int | None:
        return self.logprobs
