import json
import logging
import socket
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
from sglang.srt.environ import envs

from serving_hooks.sglang.cache import IsolatedCache, SharingCache
from tests.sglang.cache.rig import Rig, salt


@pytest.mark.parametrize(
    ("cause", "arguments", "context"),
    [
        ("context parallelism", {"tp_size": 2, "dcp_size": 2}, {}),
        ("--enable-return-routed-experts", {"enable_return_routed_experts": True}, {}),
        ("--speculative-algorithm DFLASH", {"speculative_algorithm": "DFLASH"}, {}),
        ("lower --context-length", {}, {"context_len": 512}),
    ],
)
def test_what_cannot_share_says_why(configure, caplog, cause, arguments, context):
    configure(**arguments)
    with caplog.at_level(logging.WARNING):
        rig = Rig(**context)
    assert type(rig.cache) is IsolatedCache and cause in caplog.text
    assert cause in rig.hook.hello().isolated_because
    assert [rig.ask(name) for name in (salt("a"), salt("a"), None, None)] == [0, 69, 0, 0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"hicache_storage_backend": "file"},
        {"enable_lmcache": True},
        {"disaggregation_mode": "decode"},
    ],
)
def test_other_stores_of_kv_are_refused(configure, arguments):
    configure(**arguments)
    with pytest.raises(ValueError, match=f"--{next(iter(arguments)).replace('_', '-')}"):
        Rig()


@pytest.mark.parametrize("has_no_cache", [False, True])
def test_drafts_from_other_tenants_text_are_refused(configure, has_no_cache):
    configure(speculative_algorithm="ngram")
    with pytest.raises(ValueError, match="ngram may draft from other tenants' text"):
        Rig(disable_radix_cache=has_no_cache)


@pytest.mark.parametrize(
    ("events", "exposed"),
    [
        ({"publisher": "zmq"}, "tcp://*:5557"),
        ({"publisher": "zmq", "endpoint": "ipc://x", "replay_endpoint": "tcp://*:1"}, "tcp://*:1"),
        ({"publisher": "zmq", "endpoint": "tcp://127.0.0.1:5557", "bind": True}, None),
        ({"publisher": "null"}, None),
    ],
)
def test_kv_events_must_stay_within_the_trusted_network(configure, monkeypatch, events, exposed):
    """Only the cache is built, so no socket is opened."""
    interface = SimpleNamespace(family=socket.AF_INET, address="192.0.2.1")
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": [interface]})
    configure(kv_events_config=json.dumps(events))
    if exposed:
        with pytest.raises(ValueError, match="tokens and salt") as refusal:
            Rig()
        assert exposed in str(refusal.value)
        monkeypatch.setenv("SAFEKV_TRUSTED_NETWORK", "192.0.2.0/24")
    assert type(Rig().cache) is SharingCache


@pytest.mark.parametrize(
    ("flag", "default", "is_refused"),
    [(None, 0, False), (None, 256, True), (None, None, True), (0, 256, False), (64, 0, True)],
)
def test_media_are_not_cached_across_tenants(configure, monkeypatch, flag, default, is_refused):
    """SGLang's processors need torchvision, so the whole server's tests meet the real ones."""
    processor = None if default is None else Mock(auto_mm_preprocess_cache_size_mb=default)
    registry = Mock(get_mm_processor_cls=lambda *configs: processor)
    monkeypatch.setitem(sys.modules, "sglang.srt.managers.multimodal_processor", registry)
    monkeypatch.setenv("SGLANG_VLM_CACHE_SIZE_MB", "100")
    configure(mm_preprocess_cache_size_mb=flag)
    if is_refused:
        with pytest.raises(ValueError, match="Add --mm-preprocess-cache-size-mb 0"):
            Rig(is_multimodal=True)
    else:
        assert type(Rig(is_multimodal=True).cache) is SharingCache
        assert envs.SGLANG_VLM_CACHE_SIZE_MB.get() == 0


@pytest.mark.parametrize("setting", [("SAFEKV_MODE", "shadow"), ("SAFEKV_RESERVE", "0.3")])
def test_ranks_with_different_settings_are_refused(monkeypatch, setting):
    gathered = []
    group = SimpleNamespace(all_gather_object=lambda own: gathered.append(own) or gathered)
    for _ in range(2):
        assert type(Rig(tp_size=2, tp_group=group).cache) is SharingCache
    monkeypatch.setenv(*setting)
    with pytest.raises(ValueError, match="the same on every node"):
        Rig(tp_size=2, tp_group=group)
