"""A real detector with engines that have no model, for tests and benchmarks of the cluster."""

import asyncio
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from detector.service import Addresses
from detector.settings import AdminSettings, DetectorSettings
from safekv.admin_client import AdminClient
from safekv.bench.harness.modelless_engine import ModellessEngine
from safekv.detector_process import DetectorProcess
from safekv.embedded.settings import EmbeddedSettings
from safekv.pretrained import load_pretrained
from safekv.settings import Settings
from serving_hooks.hook import Hook
from serving_hooks.link_security import EngineKey
from serving_hooks.scope import Policy, derive_salt
from serving_hooks.settings import HookSettings

MODEL = EmbeddedSettings().model
BLOCK_SIZE = 16
_SECRET = secrets.token_hex()
_MAX_BLOCKS = 500_000
_PATIENCE_SECONDS = 120
_STEP_SECONDS = 0.1


@cache
def tokenizer() -> Any:
    from transformers import AutoTokenizer

    return load_pretrained(AutoTokenizer, MODEL)


def chat(system: str, user: str) -> list[int]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    text = tokenizer().apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return list(tokenizer().encode(text, add_special_tokens=False, verbose=False))


def salt(tenant: str, policy: Policy = Policy.DETECTED) -> str:
    return derive_salt(_SECRET.encode(), f"tenant:{tenant}", policy=policy)


class Rig:
    addresses: Addresses
    admin: AdminClient
    child: DetectorProcess

    def __init__(
        self, detector: DetectorSettings, state_dir: Path, upstream: str | None = None
    ) -> None:
        self._upstream = upstream
        self.detector = detector
        self.state_dir = state_dir
        self.engines: list[ModellessEngine] = []
        self.stepping: list[asyncio.Task[None]] = []

    async def start_detector(self) -> None:
        """Later starts listen where the first one did."""
        whole = Settings.model_validate(
            {
                "gateway": {"salt_secret": _SECRET, "upstream": self._upstream},
                "state_dir": self.state_dir,
            }
        )
        self.child = await DetectorProcess.spawn(
            whole.model_copy(update={"detector": self.detector})
        )
        self.addresses = await self.child.ready()
        self.admin = AdminClient(self.addresses.admin, self.addresses.admin_token)
        self.detector = self.detector.model_copy(update={"listen": self.addresses.link})

    async def add_engine(self, address: str | None = None, **settings: Any) -> ModellessEngine:
        name, secret = f"engine-{len(self.engines) + 1}", self.detector.link_secret
        hook_settings = HookSettings(
            detector=address or self.addresses.link,
            link_key=EngineKey.derive(secret.get_secret_value()).export() if secret else None,
            engine_name=name,
            **settings,
        )
        new_hook = partial(Hook.start, MODEL, tokenizer(), BLOCK_SIZE, hook_settings)
        self.engines.append(await asyncio.to_thread(ModellessEngine, new_hook, _MAX_BLOCKS))
        self.stepping.append(asyncio.create_task(_keep_stepping(self.engines[-1])))
        await self.until_connected(name)
        return self.engines[-1]

    def processes(self) -> list[psutil.Process]:
        """The detector, and all of Ray."""
        detector = psutil.Process(self.child.process.pid)
        return [detector, *detector.children(recursive=True)]

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self.processes()))

    async def until_connected(self, name: str) -> None:
        await self.admin.until(
            lambda status: any(e["name"] == name and e["connected"] for e in status["engines"]),
            _PATIENCE_SECONDS,
        )


async def _keep_stepping(engine: ModellessEngine) -> None:
    """An idle engine applies orders and runs its seeds, as vLLM does."""
    while True:
        await asyncio.sleep(_STEP_SECONDS)
        if engine.hook.has_work:
            engine.step()


@asynccontextmanager
async def running_rig(upstream: str | None = None, /, **settings: Any) -> AsyncIterator[Rig]:
    """Takes the keys of the `detector` section. All ports are free ones, on loopback.

    `upstream` is the address of an engine that makes the tokens of declared requests.
    """
    free_ports = {"listen": "tcp://127.0.0.1:0", "admin": AdminSettings(port=0)}
    with tempfile.TemporaryDirectory() as state_dir:
        rig = Rig(DetectorSettings.model_validate(free_ports | settings), Path(state_dir), upstream)
        try:
            await rig.start_detector()
            yield rig
        finally:
            for task in rig.stepping:
                task.cancel()
            for engine in rig.engines:
                engine.hook.close()
            await rig.child.stop()
