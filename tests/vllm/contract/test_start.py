"""What shares, what is served isolated and what is refused."""

import copy
import logging
from unittest.mock import MagicMock

import pytest
import vllm
from vllm.config import KVEventsConfig, SpeculativeConfig
from vllm.distributed.kv_events import EventPublisherFactory
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager

from serving_hooks.vllm import support
from serving_hooks.vllm.support import RefusedError
from tests.vllm.contract.engine import LAYOUTS, PROMPT, connector, hashes_lookahead, setting


def several(*names):
    inner = [{"kv_connector": name, "kv_role": "kv_both"} for name in names]
    return connector("MultiConnector", kv_connector_extra_config={"connectors": inner})


def drafter(method, **fields):
    config = SpeculativeConfig(method="ngram", num_speculative_tokens=2, prompt_lookup_max=2)
    vars(config).update(method=method, **fields)
    return setting("speculative_config", config)


def events(**fields):
    return setting("kv_events_config", KVEventsConfig(enable_kv_cache_events=True, **fields))


def assert_isolated(engine):
    assert engine.scheduler.seeder is None
    assert [engine.ask("a"), engine.ask("a"), engine.ask("b")] == [0, 6, 0]
    assert [engine.serve(engine.request(PROMPT, None)) for _ in range(2)] == [0, 0]


def test_this_version_is_listed_as_tested():
    assert vllm.__version__.partition("+")[0] in support.TESTED_VERSIONS


def assert_says_why(engine, log, reason):
    (line,) = (line for line in log.splitlines() if "SafeKV serves isolated" in line)
    assert reason in line
    assert reason in engine.hook.isolated_because
    assert "SafeKV shares" not in log


@pytest.fixture(autouse=True)
def whole_log(caplog):
    caplog.set_level(logging.INFO, "serving_hooks")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (setting("parallel_config.distributed_executor_backend", "external_launcher"), "workers"),
        (connector("DecodeBenchConnector"), "DecodeBenchConnector fills"),
        (several("DecodeBenchConnector"), "DecodeBenchConnector fills"),
        (setting("cache_config.enable_prefix_caching", False), "prefix caching is off"),
        (setting("model_config.runner_type", "pooling"), "a pooling model"),
        ({"max_model_len": 255 * 16}, "beside one request of --max-model-len"),
    ],
)
def test_what_cannot_share_is_served_isolated_and_says_why(start, caplog, options, reason):
    engine = start(**options)
    assert engine.scheduler.seeder is None
    assert_says_why(engine, caplog.text, reason)


def test_a_model_with_no_tokenizer_is_served_isolated(start, model, monkeypatch, caplog):
    monkeypatch.setattr(model, "skip_tokenizer_init", True)
    assert_isolated(engine := start())
    assert_says_why(engine, caplog.text, "without a tokenizer")


def test_an_unknown_kind_of_layer_is_served_isolated(start, monkeypatch, caplog):
    monkeypatch.setattr(support, "_LENDING_MANAGERS", {"FullAttentionManager"})
    assert_isolated(engine := start(layers=["full", "mamba"]))
    assert_says_why(engine, caplog.text, "MambaManager")


def test_with_an_unknown_tokenizer_the_log_does_not_say_that_it_shares(start, monkeypatch, caplog):
    start()
    assert "SafeKV shares what the detector" in caplog.text
    caplog.clear()
    monkeypatch.setattr("serving_hooks.vocabulary._spellings", lambda tokenizer: [])
    assert_says_why(start(), caplog.text, "the tokenizer is not")


@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_nor_does_it_when_the_mode_lends_nothing(start, monkeypatch, caplog, mode):
    monkeypatch.setenv("SAFEKV_MODE", mode)
    start()
    assert f"SAFEKV_MODE is {mode}" in caplog.text
    assert "SafeKV shares" not in caplog.text


@pytest.mark.parametrize(
    "options", [drafter("ngram"), drafter("suffix", suffix_decoding_max_cached_requests=0)]
)
def test_a_drafter_that_reads_one_request_alone_shares(start, options):
    engine = start(**options)
    engine.share()
    assert engine.ask("a") == 4


def test_eagle_lends_no_block_that_depends_on_a_private_token(start, caplog):
    def adjust(config):
        drafter("eagle")["adjust"](config)
        if not hashes_lookahead.args[0]:
            config.num_hash_lookahead_tokens = config._resolve_num_hash_lookahead_tokens()

    engine = start(adjust=adjust)
    if not engine.lookahead:
        assert_says_why(engine, caplog.text, "only from 0.35 on")
        return
    engine.share()
    assert engine.ask("a") == 4
    # The same four blocks, and another token after them.
    assert engine.ask("b", PROMPT[:64] + [201] * 33) == 3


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
        (connector("LMCacheMPConnector"), "only with lmcache 0.5.7 or later"),
        (drafter("suffix"), "suffix speculation drafts from other tenants' replies"),
        (drafter("custom_class"), "drafter custom_class is not known"),
        (events(endpoint="tcp://192.0.2.1:5557"), "KV events"),
        (events(), "KV events"),
        (events(endpoint="ipc://here", replay_endpoint="tcp://*:5558"), "KV events"),
    ],
)
def test_what_would_break_isolation_is_refused(start, monkeypatch, options, cause):
    # Refused before the scheduler's own start, so that nothing connects or listens.
    monkeypatch.delattr("vllm.v1.core.sched.scheduler.Scheduler.__init__")
    with pytest.raises(RefusedError, match=cause):
        start(**options)


@pytest.mark.parametrize(("version", "is_refused"), [("0.4.9", True), ("0.5.7.post1", False)])
def test_lmcache_may_run_from_the_version_that_was_read(
    start, monkeypatch, tmp_path, caplog, version, is_refused
):
    (tmp_path / "lmcache.dist-info").mkdir()
    (tmp_path / "lmcache.dist-info/METADATA").write_text(f"Name: lmcache\nVersion: {version}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(KVConnectorFactory, "create_connector", lambda **_: MagicMock())
    if is_refused:
        with pytest.raises(RefusedError, match="lmcache"):
            start(**connector("LMCacheMPConnector"))
    else:
        assert_says_why(start(**connector("LMCacheMPConnector")), caplog.text, "LMCacheMPConnector")


def test_kv_events_may_reach_a_trusted_network_alone(start, monkeypatch):
    monkeypatch.setattr(EventPublisherFactory, "create", lambda *_: MagicMock())
    monkeypatch.setenv("SAFEKV_TRUSTED_NETWORK", "192.0.2.0/25, 198.51.100.0/24")
    assert start(**events(endpoint="tcp://192.0.2.1:5557")).scheduler.seeder
    with pytest.raises(RefusedError, match=r"reaches 192\.0\.2\.200"):
        start(**events(endpoint="tcp://192.0.2.200:5557"))
    monkeypatch.setenv("SAFEKV_TRUSTED_NETWORK", "0.0.0.0/0")
    assert start(**events(endpoint="tcp://*:5557")).scheduler.seeder
    monkeypatch.setenv("SAFEKV_TRUSTED_NETWORK", "my network")
    with pytest.raises(RefusedError, match="SAFEKV_TRUSTED_NETWORK: 'my network'"):
        start(**events())


@pytest.mark.parametrize("variable", ["SAFEKV_RESERVE", "SAFEKV_DECLARED"])
def test_a_bad_setting_is_named(start, monkeypatch, variable):
    monkeypatch.setenv(variable, "nonsense")
    with pytest.raises(RefusedError, match=variable):
        start()


@pytest.mark.parametrize("options", LAYOUTS)
def test_with_no_detector_a_declared_prefix_is_pinned_at_start_and_its_first_tenant_borrows(
    start, monkeypatch, tmp_path, model, options
):
    public = "Answer in plain language. " * 2
    path = tmp_path / "declared.toml"
    path.write_text(f'version = 1\n[[prefixes]]\nname = "a"\ntext = "{public}{{{{field}}}}"')
    monkeypatch.setenv("SAFEKV_DECLARED", str(path))
    monkeypatch.delenv("SAFEKV_DETECTOR")
    engine = start(**options)
    assert not engine.is_all_pinned
    engine.drain()
    assert engine.is_all_pinned
    tokens = cached_tokenizer_from_config(model).encode(public + "private " * 5)
    assert [engine.ask(tenant, tokens) for tenant in "aba"] == [3, 3, 5]


def test_each_connector_of_this_version_has_its_row_in_the_docs(pytestconfig):
    docs = (pytestconfig.rootpath / "docs/vllm.md").read_text()
    for name in KVConnectorFactory._registry.keys() - {"MultiConnector"}:
        (row,) = (line for line in docs.splitlines() if f"`{name}`" in line)
        result = "shares" if name in support.SHARING_CONNECTORS else "refused"
        assert f"| {'isolated' if name in support.ISOLATED_CONNECTORS else result} |" in row


@pytest.fixture
def untested(monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "9.0.0")


@pytest.mark.parametrize("chunk_tokens", [23, 4096])
def test_an_untested_version_shares_after_a_check(start, untested, caplog, is_async, chunk_tokens):
    engine = start(is_async=is_async, chunk_tokens=chunk_tokens)
    assert "passed the self-check" in caplog.text
    assert len(engine.scheduler.kv_cache_manager.block_pool.cached_block_hash_to_block) == 0
    engine.share()
    assert engine.ask("a") == 4


@pytest.mark.parametrize("options", [*LAYOUTS, pytest.param(drafter("ngram"), id="ngram")])
def test_each_layout_passes_the_check(start, untested, caplog, is_async, options):
    start(is_async=is_async, **options)
    assert "passed the self-check" in caplog.text


def test_a_version_that_looks_up_another_way_is_isolated(start, untested, monkeypatch, caplog):
    find = FullAttentionManager.find_longest_cache_hit

    def find_directly(*, block_pool, **arguments):
        pool = copy.copy(block_pool)
        vars(pool).pop("get_cached_block", None)
        return find(block_pool=pool, **arguments)

    monkeypatch.setattr(FullAttentionManager, "find_longest_cache_hit", staticmethod(find_directly))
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
