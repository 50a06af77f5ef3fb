"""A real vLLM server on this machine's CPU, with the hook, for tests and benchmarks."""

import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from safekv.bench.vllm import environment as vllm_environment
from safekv.errors import UserError

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK_SIZE = 32
"""The smallest that the CPU kernels are tuned for."""

TINY_MODEL_TOKENS = 2**17
_TINY_SIZES = {
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "max_position_embeddings": TINY_MODEL_TOKENS,
}
TINY_MODEL = (f"--hf-overrides={json.dumps(_TINY_SIZES)}", "--load-format=dummy")
"""The options for one small layer of random weights. What is cached does not depend on them."""

_START_SECONDS = 900
_SAMPLE = re.compile(r"^vllm:(\w+)\{.*\} (\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class Counters:
    """vLLM's own totals. Subtract two readings to get what happened between them."""

    prompt_tokens: int
    cached_tokens: int
    first_tokens: int
    first_token_seconds: float

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*(now - getattr(earlier, name) for name, now in vars(self).items()))


@dataclass(frozen=True)
class VllmServer:
    url: str
    process: subprocess.Popen[bytes] | None = None
    log: Path | None = None
    model: str = MODEL
    block_size: int = BLOCK_SIZE

    def counters(self) -> Counters:
        totals: dict[str, float] = defaultdict(float)
        for name, value in _SAMPLE.findall(self._get("/metrics")):
            totals[name] += float(value)
        return Counters(
            prompt_tokens=int(totals["prefix_cache_queries_total"]),
            cached_tokens=int(totals["prefix_cache_hits_total"]),
            first_tokens=int(totals["time_to_first_token_seconds_count"]),
            first_token_seconds=totals["time_to_first_token_seconds_sum"],
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline and not (
            self.process and self.process.poll() is not None
        ):
            with suppress(OSError):
                self._get("/health")
                return
            time.sleep(0.5)
        ending = self.log.read_text(errors="replace")[-4000:] if self.log else ""
        raise UserError(f"vLLM did not start at {self.url}\n{ending}")

    def _get(self, path: str) -> str:
        with build_opener(ProxyHandler({})).open(self.url + path, timeout=60) as reply:
            return str(reply.read().decode())


@contextmanager
def launch(
    *,
    detector: str | None,
    weights: Path | None = None,
    dtype: str | None = None,
    options: Sequence[str] = (),
    variables: Mapping[str, str] = {},
) -> Iterator[VllmServer]:
    """Yields at once, so that other parts can start meanwhile: call `wait_until_ready`.

    `detector` is the hook's SAFEKV_DETECTOR. With None, vLLM runs as it comes, with no hook.
    `weights` is the folder of another model, which is served with this one's name and tokenizer.
    """
    port = free_port()
    # The `vllm` command of the CPU build fails on a lookup of its own name.
    command = [vllm_environment.find_python("server"), "-m", "vllm.entrypoints.openai.api_server"]
    command += ["--host=127.0.0.1", f"--port={port}", "--max-model-len=4096"]
    command += [f"--model={weights or MODEL}", f"--tokenizer={MODEL}"]
    command += [f"--served-model-name={MODEL}"]
    command += [f"--dtype={dtype or fastest_dtype()}", f"--block-size={BLOCK_SIZE}"]
    command += ["--enforce-eager", "--enable-prompt-tokens-details"]
    environment = vllm_environment.variables() | {
        "OMP_NUM_THREADS": str(num_threads()),
        "VLLM_CPU_KVCACHE_SPACE": "1" if weights else "2",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    }
    if detector:
        command.append(f"--scheduler-cls={vllm_environment.SCHEDULER}")
        environment["SAFEKV_DETECTOR"] = detector
    command += options
    with tempfile.NamedTemporaryFile(prefix="safekv-vllm-", suffix=".log") as log:
        process = subprocess.Popen(
            command, env={**environment, **variables}, stdout=log, stderr=log, process_group=0
        )
        try:
            yield VllmServer(f"http://127.0.0.1:{port}", process, Path(log.name))
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            # Its engine and worker outlive a server that is stopped while it starts.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def cpu_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


def fastest_dtype() -> str:
    return "bfloat16" if cpu_flags() & {"avx512_bf16", "amx_bf16"} else "float32"


def num_threads() -> int:
    """One core is left for the HTTP server, the detector and the client."""
    return int(os.environ.get("OMP_NUM_THREADS") or max(1, len(os.sched_getaffinity(0)) - 1))
