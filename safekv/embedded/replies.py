"""Generated tokens in the form of OpenAI's replies."""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from safekv.embedded.engine import Engine, Job, Output

Json = dict[str, Any]


class Reply(ABC):
    """Give it each output once: all to `whole`, or one by one to `chunk`."""

    _id_prefix: str
    _whole_kind: str
    _chunk_kind: str

    def __init__(self, engine: Engine, job: Job) -> None:
        self._codec = engine.codec
        self._job = job
        self._header = {
            "id": f"{self._id_prefix}-{secrets.token_hex(16)}",
            "created": int(time.time()),
            "model": engine.model.name,
        }
        self._num_tokens = self._num_cached_tokens = self._num_characters = 0

    def whole(self, outputs: Sequence[Output]) -> Json:
        choices = [self._choice(outputs, is_chunk=False)]
        return self._header | {"object": self._whole_kind, "choices": choices} | self._usage()

    def chunk(self, output: Output) -> Json:
        choices = [self._choice([output], is_chunk=True)]
        return self._header | {"object": self._chunk_kind, "choices": choices}

    def usage_chunk(self) -> Json:
        return self._header | {"object": self._chunk_kind, "choices": []} | self._usage()

    def _choice(self, outputs: Sequence[Output], *, is_chunk: bool) -> Json:
        text = "".join(output.text for output in outputs)
        wants_logprobs = self._job.request.num_logprobs is not None
        choice = {
            "index": 0,
            **self._content(text, is_chunk=is_chunk),
            "logprobs": self._logprobs(outputs) if wants_logprobs else None,
            "finish_reason": outputs[-1].finish_reason,
        }
        self._num_tokens += len(outputs)
        self._num_characters += len(text)
        self._num_cached_tokens = outputs[-1].num_cached_tokens
        return choice

    def _usage(self) -> Json:
        num_prompt_tokens = len(self._job.token_ids)
        return {
            "usage": {
                "prompt_tokens": num_prompt_tokens,
                "completion_tokens": self._num_tokens,
                "total_tokens": num_prompt_tokens + self._num_tokens,
                "prompt_tokens_details": {"cached_tokens": self._num_cached_tokens},
            }
        }

    @abstractmethod
    def _content(self, text: str, *, is_chunk: bool) -> Json: ...

    @abstractmethod
    def _logprobs(self, outputs: Sequence[Output]) -> Json: ...


class ChatReply(Reply):
    _id_prefix, _whole_kind, _chunk_kind = "chatcmpl", "chat.completion", "chat.completion.chunk"

    def _content(self, text: str, *, is_chunk: bool) -> Json:
        role = {} if self._num_tokens else {"role": "assistant"}
        return {"delta" if is_chunk else "message": role | {"content": text}}

    def _logprobs(self, outputs: Sequence[Output]) -> Json:
        content = [
            self._token(choice.token_id, choice.logprob)
            | {"top_logprobs": [self._token(*other) for other in choice.likeliest]}
            for choice in (output.choice for output in outputs)
        ]
        return {"content": content}

    def _token(self, token_id: int, logprob: float) -> Json:
        token = self._codec.decode([token_id])
        raw = None if "\N{REPLACEMENT CHARACTER}" in token else list(token.encode())
        return {"token": token, "logprob": logprob, "bytes": raw}


class TextReply(Reply):
    _id_prefix, _whole_kind, _chunk_kind = "cmpl", "text_completion", "text_completion"

    def _content(self, text: str, *, is_chunk: bool) -> Json:
        return {"text": text}

    def _logprobs(self, outputs: Sequence[Output]) -> Json:
        decode = self._codec.decode
        choices = [output.choice for output in outputs]
        lengths = (len(output.text) for output in outputs[:-1])
        return {
            "tokens": [decode([choice.token_id]) for choice in choices],
            "token_logprobs": [choice.logprob for choice in choices],
            "top_logprobs": [
                {decode([token_id]): logprob for token_id, logprob in choice.likeliest}
                for choice in choices
            ],
            "text_offset": list(accumulate(lengths, initial=self._num_characters)),
        }
