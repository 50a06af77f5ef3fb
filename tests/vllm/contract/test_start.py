"""What shares, what is served isolated and what is refused."""

import logging

import pytest
import vllm
from vllm.config import KVEventsConfig, KVTransferConfig, SpeculativeConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.kv_cache_manager import KVCacheManager

from serving_hooks.vllm import support
from serving_hooks.vllm.support import RefusedError
from tests.vllm.contract.engine import PROMPT


def setting(path, value):
    def adjust(config):
        section, _, name = path.rpartition(".")
        setattr(getattr(config, section) if section else config, name, value)

    return {"adjust": adjust}


def connector(name, **fields):
    transfer = KVTransferConfig(kv_connector=name, kv_role="kv_both", **fields)
    return setting("kv_transfer_config", transfer)


def several(*names):
    inner = [{"kv_connector": name, "kv_role": "kv_both"} for name in names]
    return connector("MultiConnector", kv_connector_extra_config={"connectors": inner})


def drafter(method):
    config = SpeculativeConfig(method="ngram", num_speculative_tokens=2, prompt_lookup_max=2)
    config.method = method
    return setting("speculative_config", config)


def events(**fields):
    return setting("kv_events_config", KVEventsConfig(enable_kv_cache_events=True, **fields))


def assert_isolated(engine):
    assert engine.scheduler.borrower is None
    assert [engine.ask("a"), engine.ask("a"), engine.ask("b")] == [0, 6, 0]
    assert [engine.serve(engine.request(PROMPT, None)) for _ in range(2)] == [0, 0]


def test_this_version_is_listed_as_tested():
    assert vllm.__version__.partition("+")[0] in support.TESTED_VERSIONS


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"layers": ["sliding"]}, "SlidingWindow"),
        ({"layers": ["full", "sliding"]}, "SlidingWindow"),
        ({"layers": ["full", "mamba"]}, "Mamba"),
        (setting("parallel_config.distributed_executor_backend", "external_launcher"), "workers"),
    ],
)
def test_what_cannot_share_is_served_isolated_and_says_why(start, caplog, options, reason):
    assert_isolated(start(**options))
    assert "SafeKV serves isolated" in caplog.text
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (connector("DecodeBenchConnector"), "KV connector"),
        (several("DecodeBenchConnector"), "KV connector"),
        (drafter("eagle"), "drafter eagle"),
        (setting("cache_config.enable_prefix_caching", False), "prefix caching is off"),
    ],
)
def test_what_needs_a_worker_to_run_starts_without_the_hook(start, caplog, options, reason):
    assert start(**options).scheduler.borrower is None
    assert reason in caplog.text


def test_a_drafter_with_no_cache_of_its_own_shares(start):
    engine = start(**drafter("ngram"))
    engine.share_head()
    assert engine.ask("a") == 4


def test_with_no_detector_it_says_so(start, monkeypatch, caplog):
    monkeypatch.delenv("SAFEKV_DETECTOR")
    engine = start()
    assert [engine.ask("a"), engine.ask("a"), engine.ask("b")] == [0, 6, 0]
    assert "SAFEKV_DETECTOR is not set" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (connector("ExampleConnector"), "ExampleConnector is not known to honour the cache salt"),
        (connector("HF3FSKVConnector"), "HF3FSKVConnector"),
        (connector("LMCacheConnectorV1"), "LMCacheConnectorV1"),
        (several("NixlConnector", "ExampleConnector"), "connector ExampleConnector"),
        (connector("NixlConnector", kv_connector_module_path="mine"), "mine.NixlConnector"),
        (setting("cache_config.prefix_caching_hash_algo", "xxhash"), "collisions"),
        (events(), "KV events"),
        (events(endpoint="ipc://here", replay_endpoint="tcp://*:5558"), "KV events"),
    ],
)
def test_what_would_break_isolation_is_refused(start, monkeypatch, options, cause):
    # Refused before the scheduler's own start, so that nothing connects or listens.
    monkeypatch.delattr("vllm.v1.core.sched.scheduler.Scheduler.__init__")
    with pytest.raises(RefusedError, match=cause):
        start(**options)


@pytest.mark.parametrize("variable", ["SAFEKV_MAX_INDEXED_BLOCKS", "SAFEKV_DECLARED"])
def test_a_bad_setting_is_named(start, monkeypatch, variable):
    monkeypatch.setenv(variable, "nonsense")
    with pytest.raises(RefusedError, match=variable):
        start()


def test_a_declared_prefix_is_shared_with_no_detector(start, monkeypatch, tmp_path, model):
    public = "Answer in plain language. " * 2
    path = tmp_path / "declared.toml"
    path.write_text(f'version = 1\n[[prefixes]]\nname = "a"\ntext = "{public}{{{{field}}}}"')
    monkeypatch.setenv("SAFEKV_DECLARED", str(path))
    monkeypatch.delenv("SAFEKV_DETECTOR")
    engine, tokens = start(), cached_tokenizer_from_config(model).encode(public + "private " * 5)
    assert [engine.ask(tenant, tokens) for tenant in "aba"] == [0, 3, 5]


def test_each_connector_of_this_version_has_its_row_in_the_docs(pytestconfig):
    docs = (pytestconfig.rootpath / "docs/vllm.md").read_text()
    for name in KVConnectorFactory._registry.keys() - {"MultiConnector"}:
        (row,) = (line for line in docs.splitlines() if f"`{name}`" in line)
        assert ("| isolated |" if name in support._SALTED_CONNECTORS else "| refused |") in row


@pytest.fixture
def untested(monkeypatch, caplog):
    monkeypatch.setattr(vllm, "__version__", "9.0.0")
    caplog.set_level(logging.INFO, "serving_hooks")


@pytest.mark.parametrize("chunk_tokens", [23, 4096])
def test_an_untested_version_shares_after_a_check(start, untested, caplog, is_async, chunk_tokens):
    engine = start(is_async=is_async, chunk_tokens=chunk_tokens)
    assert "passed the self-check" in caplog.text
    assert len(engine.scheduler.kv_cache_manager.block_pool.cached_block_hash_to_block) == 0
    engine.share_head()
    assert engine.ask("a") == 4


def test_a_version_that_looks_up_another_way_is_isolated(start, untested, monkeypatch, caplog):
    def look_up_directly(manager, request, *args):
        coordinator = manager.coordinator
        find = type(coordinator).find_longest_cache_hit
        blocks, length, _ = find(coordinator, request.block_hashes, request.num_tokens - 1)
        return manager.create_kv_cache_blocks(blocks), length, 0

    monkeypatch.setattr(KVCacheManager, "get_computed_blocks", look_up_directly)
    assert_isolated(start())
    assert "the borrower found 0 tokens" in caplog.text


def test_a_version_that_lacks_a_part_is_isolated(start, untested, monkeypatch, caplog):
    monkeypatch.delattr("vllm.utils.hashing.sha256")
    assert_isolated(start())
    assert "failed at start on vLLM 9.0.0: ImportError" in caplog.text


def test_a_version_that_ignores_the_salt_is_refused(start, untested, monkeypatch):
    monkeypatch.setattr(kv_cache_utils, "generate_block_hash_extra_keys", lambda *_: (None, 0))
    with pytest.raises(RefusedError, match="self-check"):
        start()
