"""The one thread that runs the model, the cache and the hook, a request at a time."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from transformers.cache_utils import DynamicCache

from safekv.embedded.cache import Path
from safekv.embedded.model import CausalModel, count_tokens
from safekv.embedded.protocol import ApiError, Message, Request
from safekv.embedded.sampling import Choice, Sampler
from safekv.embedded.settings import EmbeddedSettings
from safekv.embedded.sharing import SharedCache
from safekv.embedded.text import Codec, TextStream
from safekv.embedded.turns import TurnQueue
from serving_hooks.hook import Hook
from serving_hooks.scope import SEED_SALT, Scope, single_use_salt
from serving_hooks.settings import HookSettings

logger = logging.getLogger(__name__)

_PREFILL_TOKENS = 512
"""For each step of a prefill. Between two steps an abandoned request can stop."""
_IDLE_SECONDS = 1
"""How often an idle engine steps, so that leases lapse."""


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    """One generated token. The last has a `finish_reason`."""

    choice: Choice
    text: str
    finish_reason: str | None
    num_cached_tokens: int


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Job:
    """Both functions are called on the engine's thread."""

    request: Request
    token_ids: list[int]
    send: Callable[[Output | ApiError], object]
    is_wanted: Callable[[], bool]


class Engine:
    def __init__(self, settings: EmbeddedSettings, hook_settings: HookSettings) -> None:
        """Blocks until the model is loaded and warm."""
        self.model = model = CausalModel(settings)
        self.codec = Codec(model.tokenizer, model.max_context_tokens)
        self._settings = settings
        self._jobs = TurnQueue[Job](settings.max_waiting_requests)
        self._changed = threading.Condition()
        self._is_closed = False
        stores = model.make_stores(settings.cache)
        try:
            self.shared = SharedCache(
                stores,
                partial(Hook.start, model.name, model.tokenizer, model.block_size, hook_settings),
                hook_settings.reserve,
                max_seed_blocks=model.max_context_tokens // model.block_size,
            )
        except ValueError:
            for store in stores:
                store.close()
            raise
        self.hook.wake = self._wake
        self._warmed: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="safekv-engine", daemon=True)
        self._thread.start()
        if error := self._warmed.exception():
            self.close()
            raise ValueError(f"{model.name} fails as it warms up: {error}") from error

    @property
    def hook(self) -> Hook:
        return self.shared.hook

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive() and not self._is_closed

    def submit(self, job: Job) -> None:
        self._check(job)
        with self._changed:
            if self._is_closed:
                raise _shutting_down()
            for gone in self._jobs.remove_waiting(lambda waiting: not waiting.is_wanted()):
                gone.send(_abandoned())
            if refused := self._jobs.add(Scope.from_salt(job.request.cache_salt).account, job):
                message = "Too many requests are waiting."
                refused.send(ApiError(message, status=503, code="overloaded"))
            self._changed.notify()

    def close(self) -> None:
        """Requests that are running or waiting end with an error."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
            self._changed.notify()
        self._thread.join()
        self.hook.close()
        for store in self.shared.cache.stores:
            store.close()

    def _check(self, job: Job) -> None:
        if not job.token_ids:
            raise ApiError("The prompt is empty.", param="prompt")
        if len(job.token_ids) + (job.request.max_tokens or 1) > self.model.max_context_tokens:
            raise ApiError.too_long(self.model.max_context_tokens)
        if not 0 <= min(job.token_ids) <= max(job.token_ids) < self.model.vocabulary_size:
            raise ApiError("A token id is outside the model's vocabulary.", param="prompt")

    def _run(self) -> None:
        try:
            self._warm_up()
        except Exception as error:
            self._warmed.set_exception(error)
            return
        self._warmed.set_result(None)
        while self._jobs or not self._is_closed:
            with self._changed:
                self._changed.wait_for(self._has_work, _IDLE_SECONDS)
                job = self._jobs.first if self._jobs else None
            self._step()
            # One seed for each request, so that a long list of prefixes holds no tenant up.
            if not self._is_closed and (seed := self.hook.take_seed()):
                with self.hook.guard, suppress(ApiError):
                    self.shared.pin(seed, self._prefill_seed)
            if job:
                self._finish(job)

    def _has_work(self) -> bool:
        return bool(self._jobs) or self._is_closed or self.hook.has_work

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def _finish(self, job: Job) -> None:
        try:
            last: Output | ApiError = self._serve(job)
        except ApiError as error:
            last = error.with_traceback(None)
        except Exception as error:
            # The type alone: the text of an error may quote a prompt.
            logger.error("The embedded engine failed a request: %s", type(error).__name__)
            last = ApiError(f"The engine failed with {type(error).__name__}.", status=500)
        with self._changed:
            self._jobs.finish_first()
        job.send(last)

    def _warm_up(self) -> None:
        """On this thread, because torch starts its helper threads anew for each caller."""
        if self._settings.threads:
            torch.set_num_threads(self._settings.threads)
        past = self.model.resume([self.model.sample_block])
        for num_tokens in (16, 1):
            if past.get_seq_length() + num_tokens <= self.model.max_context_tokens:
                Sampler(Request()).choose(self.model.forward([0] * num_tokens, past))
        with suppress(ApiError):
            self.codec.encode_chat([Message.model_validate({"role": "user", "content": "Hello"})])

    def _step(self) -> None:
        self.hook.step(load=len(self._jobs) / (self._settings.max_waiting_requests + 1))

    def _step_or_stop(self, job: Job | None) -> None:
        if self._is_closed:
            raise _shutting_down()
        if job and not job.is_wanted():
            raise _abandoned()
        self._step()

    def _forward(self, job: Job | None, token_ids: list[int], past: DynamicCache) -> torch.Tensor:
        """Adds the tokens that `past` lacks, one at least, and returns the logits of the next."""
        for start in range(past.get_seq_length(), len(token_ids), _PREFILL_TOKENS):
            self._step_or_stop(job)
            logits = self.model.forward(token_ids[start : start + _PREFILL_TOKENS], past)
        return logits

    def _prefill_seed(self, path: Path, token_ids: list[int]) -> Callable[[int], torch.Tensor]:
        past = self.model.resume([block.kv for block in path.blocks])
        if past.get_seq_length() < len(token_ids):
            self._forward(None, token_ids, past)
        return partial(self.model.block_at, past)

    def _serve(self, job: Job) -> Output:
        """Sends each output but the last, which it returns once the cache is up to date."""
        self._step_or_stop(job)
        salt, token_ids = job.request.cache_salt, list(job.token_ids)
        salt = None if salt == SEED_SALT else salt
        path = self.shared.acquire(salt or single_use_salt(), job.token_ids)
        past = DynamicCache()
        try:
            past = self.model.resume([block.kv for block in path.blocks])
            return self._generate(job, token_ids, past)
        finally:
            # Nobody can name a single-use salt again, so its KV would only crowd out others'.
            kept = token_ids[: count_tokens(past)] if salt else []
            self.shared.release(path, kept, partial(self.model.block_at, past))

    def _generate(self, job: Job, token_ids: list[int], past: DynamicCache) -> Output:
        request, num_cached_tokens = job.request, past.get_seq_length()
        sampler, stream = Sampler(request), TextStream(self.codec, request.stop)
        limit = self.model.max_context_tokens
        if request.max_tokens:
            limit = len(token_ids) + request.max_tokens
        while True:
            choice = sampler.choose(self._forward(job, token_ids, past))
            token_ids.append(choice.token_id)
            has_ended = choice.token_id in self.model.end_tokens and not request.ignore_eos
            is_full = len(token_ids) == limit
            text = stream.add(choice.token_id, is_last=has_ended or is_full)
            reason = "stop" if has_ended or stream.has_stopped else "length" if is_full else None
            output = Output(choice, text, reason, num_cached_tokens)
            if reason:
                return output
            job.send(output)


def _shutting_down() -> ApiError:
    return ApiError("The engine is shutting down.", status=503)


def _abandoned() -> ApiError:
    return ApiError("The client has gone.", status=499)
