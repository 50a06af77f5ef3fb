"""One tier's Ray actors. Each pulls its own work, so they can come and go at any time."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import ray

from detector.workers import Worker, WorkerError, pack_call

logger = logging.getLogger(__name__)

CALL_SECONDS = 300
"""A worker that takes longer over a batch is taken to hang, and is replaced."""
_CHECK_SECONDS = 1
_MAX_BACKOFF_SECONDS = 30


class Replica:
    def __init__(self) -> None:
        self.actor: Any = None
        self.is_ready = False
        self.is_leaving = False
        self.facts: dict[str, object] = {}

    async def call(
        self, method: str, *arguments: object, seconds: float | None = CALL_SECONDS
    ) -> Any:
        try:
            async with asyncio.timeout(seconds):
                result = await self.actor.call.remote(*pack_call(method, *arguments))
        except Exception as error:  # Serve's errors have no base in common with Ray's.
            raise WorkerError(type(error).__name__) from None
        if isinstance(result, WorkerError):
            raise result
        return result


class Pool:
    is_scalable = True

    def __init__(
        self,
        tier: int,
        worker: type[Worker],
        resources: Mapping[str, float],
        prepare: Callable[[Replica], Awaitable[None]],
        work: Callable[[Replica], Awaitable[None]],
    ) -> None:
        """`work` does one batch, or waits a short while for one."""
        self.tier = tier
        self.num_restarts = 0
        self.last_error: str | None = None
        self._actors = ray.remote(worker).options(**resources, scheduling_strategy="SPREAD")
        self._prepare = prepare
        self._work = work
        self._tasks: dict[Replica, asyncio.Task[None]] = {}

    @property
    def replicas(self) -> list[Replica]:
        return [replica for replica in self._tasks if not replica.is_leaving]

    def describe(self) -> list[dict[str, object]]:
        return [{"ready": replica.is_ready, **replica.facts} for replica in self.replicas]

    def scale(self, count: int) -> None:
        """A replica that leaves finishes its batch first."""
        for replica in sorted(self.replicas, key=lambda one: not one.is_ready)[count:]:
            replica.is_leaving = True
            if not replica.is_ready:
                self._tasks.pop(replica).cancel()
        for _ in range(count - len(self.replicas)):
            replica = Replica()
            self._tasks[replica] = asyncio.create_task(self._keep_alive(replica))

    async def close(self) -> None:
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _spawn(self) -> Any:
        return self._actors.remote()

    def _retire(self, actor: Any) -> None:
        ray.kill(actor)

    async def _keep_alive(self, replica: Replica) -> None:
        backoff_seconds = 0.0
        while not replica.is_leaving:
            await asyncio.sleep(backoff_seconds)
            try:
                replica.actor = await self._spawn()
                await self._serve(replica)
            except Exception as error:
                self.num_restarts += 1
                self.last_error = (
                    str(error) if isinstance(error, WorkerError) else type(error).__name__
                )
                logger.warning(
                    "A worker failed", extra={"tier": self.tier, "cause": self.last_error}
                )
                longer = min(2 * backoff_seconds + 1, _MAX_BACKOFF_SECONDS)
                backoff_seconds = 0 if replica.is_ready else longer
            finally:
                replica.is_ready, replica.facts = False, {}
                if replica.actor:
                    self._retire(replica.actor)
        del self._tasks[replica]

    async def _serve(self, replica: Replica) -> None:
        await self._prepare(replica)
        clock, checked_at = asyncio.get_running_loop().time, float("-inf")
        while not replica.is_leaving:
            # Also finds an idle actor that has died, before a batch does.
            if clock() - checked_at > _CHECK_SECONDS:
                replica.facts, checked_at = await replica.call("describe"), clock()
                replica.is_ready = True
            await self._work(replica)
