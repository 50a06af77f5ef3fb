"""These tests run inside vLLM's own environment, on its real scheduler. See ../run.sh."""

import os

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}

import pytest

from safekv.bench.vllm.stepped import describe_model
from tests.vllm.contract.engine import Engine


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return describe_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def start(model, monkeypatch, tmp_path):
    """Nothing listens at the detector's address, so prompts wait in the hook's mailbox."""
    monkeypatch.setenv("SAFEKV_DETECTOR", f"ipc://{tmp_path}/nobody")
    engines = []

    def start(**options):
        engines.append(Engine(model, **options))
        return engines[-1]

    yield start
    for engine in engines:
        engine.scheduler.shutdown()


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


@pytest.fixture
def engine(start, is_async):
    return start(is_async=is_async)
