import json
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Runs a `safekv` command until it is ready, and checks at the end that all of it has gone."""

    @contextmanager
    def run(*arguments):
        folder = tmp_path_factory.mktemp("service")
        ready, log = folder / "ready.json", folder / "log"
        command = [sys.executable, "-m", "safekv", *map(str, arguments), "--ready-file", ready]
        with log.open("w") as output:
            process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        try:
            while not ready.exists():
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield process, ready, log
        finally:
            family = process.children(recursive=True) if process.poll() is None else []
            secrets = json.loads(ready.read_text()) if ready.exists() else {}
            process.terminate()
            process.wait(60)
        assert process.returncode == 0, log.read_text()
        assert not list(filter(is_alive, family))
        assert not ready.exists()
        for secret in [secrets["admin_token"], *secrets.get("keys", {}).values(), "skv1-"]:
            assert secret not in log.read_text()

    return run
