import pytest
from sglang.srt.runtime_context import get_context


@pytest.fixture(autouse=True)
def configure():
    overrides = []

    def install(**fields):
        fields |= {"radix_cache_backend": "safekv", "device": "cpu"}
        overrides.append(get_context().override_server_args(**fields))
        overrides[-1].install()

    install()
    yield install
    for override in reversed(overrides):
        override.restore()
