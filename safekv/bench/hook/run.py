"""The hook's time on the engine's thread, over vLLM's own block hashing of the same request."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from safekv.bench.vllm import environment as vllm_environment
from safekv.errors import UserError


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    python = vllm_environment.find_python("contract")
    print("Timing the hook in vLLM's scheduler", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="safekv-") as folder:
        rounds = "9" if arguments.quick else "41"
        command = [python, "-m", "safekv.bench.hook.cost", folder, rounds]
        # vLLM has much to say about the GPU that it does not find.
        run = subprocess.run(command, env=vllm_environment.variables(), capture_output=True)
        if run.returncode:
            raise UserError(f"the run in {python} failed:\n{run.stderr.decode()[-4000:]}")
        return dict(json.loads(Path(folder, "result.json").read_text()))
