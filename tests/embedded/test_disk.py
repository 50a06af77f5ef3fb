import stat

import pytest
import torch
import transformers
from pydantic import ValidationError

from safekv.embedded import engine
from safekv.embedded.model import CausalModel
from safekv.embedded.settings import CacheSettings, EmbeddedSettings
from safekv.embedded.stores import DiskStore

# The client calls text completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

BLOCK_BYTES = 16 * 30 * 2 * 3 * 64 * 4
"""Tokens, layers, keys and values, heads, their width, and bytes in a number."""


@pytest.fixture(scope="module")
def tiered(serve, tmp_path_factory):
    cache = {
        "device_bytes": BLOCK_BYTES,
        "host_bytes": BLOCK_BYTES,
        "disk_bytes": 6 * BLOCK_BYTES,
        "disk_folder": tmp_path_factory.mktemp("kv"),
    }
    with serve(cache=cache) as server:
        server.stores = server.engine.shared.cache.stores
        yield server
    assert not any(cache["disk_folder"].iterdir())


def ask(server, salt, max_tokens=1):
    prompt = server.engine.codec.encode("The quick brown fox jumps over the lazy dog. " * 9)[:66]
    reply = server.client.completions.create(
        model=server.name,
        prompt=prompt,
        temperature=0,
        max_tokens=max_tokens,
        logprobs=0,
        extra_body={"cache_salt": salt},
    )
    return reply.usage.prompt_tokens_details.cached_tokens, reply.choices[0]


def test_greedy_output_is_unchanged_by_a_trip_to_disk(tiered):
    _, cold = ask(tiered, "one", max_tokens=8)
    ask(tiered, "two")
    blocks = tiered.engine.shared.cache.tree.blocks.values()
    assert [block.node.tier for block in blocks][:4] == [2, 2, 2, 2]
    assert [store.num_bytes / BLOCK_BYTES for store in tiered.stores] == [1, 1, 6]

    folder = tiered.stores[2].folder
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    files = [file.stat() for file in folder.iterdir()]
    assert [(stat.S_IMODE(f.st_mode), f.st_size) for f in files] == [(0o600, BLOCK_BYTES)] * 6

    num_cached_tokens, warm = ask(tiered, "one", max_tokens=8)
    assert (num_cached_tokens, warm.text) == (64, cold.text)
    assert warm.logprobs.token_logprobs == pytest.approx(cold.logprobs.token_logprobs, abs=1e-3)


@pytest.mark.parametrize("fault", ["flipped", "short", "missing", "swapped"])
def test_a_bad_file_is_a_miss_from_its_block_on(tiered, fault):
    _, cold = ask(tiered, fault)
    third, fourth = list(tiered.engine.shared.cache.tree.blocks.values())[-2:]
    other, file = (tiered.stores[2].folder / block.kv[0] for block in (third, fourth))
    raw = file.read_bytes()
    contents = {"flipped": bytes([raw[0] ^ 1]) + raw[1:], "short": raw[:-1]}
    file.write_bytes(contents.get(fault, other.read_bytes()))
    if fault == "missing":
        file.unlink()

    num_cached_tokens, warm = ask(tiered, fault)
    assert (num_cached_tokens, warm.text) == (48, cold.text)
    assert ask(tiered, fault)[0] == 64


def test_it_sweeps_what_a_killed_engine_left_and_spares_a_running_one(tmp_path):
    (tmp_path / "safekv-kv-dead").mkdir()
    (tmp_path / "safekv-kv-dead" / "0").touch()
    (tmp_path / "other").mkdir()
    one, two = (DiskStore(9, 1, tmp_path, bytes, bytes) for _ in range(2))
    assert set(tmp_path.iterdir()) == {one.folder, two.folder, tmp_path / "other"}
    assert one.get(one.put(b"x")) == b"x"
    one.close()
    two.close()


def test_the_disk_tier_is_off_by_default_and_needs_a_usable_folder(tiered, tmp_path):
    assert len(tiered.engine.model.make_stores(CacheSettings())) == 1
    with pytest.raises(ValidationError, match="needs `disk_folder`"):
        CacheSettings(disk_bytes="1GiB")
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="cannot keep KV in"):
        tiered.engine.model.make_stores(
            CacheSettings(disk_bytes="1GiB", disk_folder=tmp_path / "file")
        )


def test_a_model_that_fails_its_warm_up_is_refused_and_leaves_no_folder(
    tiered, serve, monkeypatch, tmp_path
):
    monkeypatch.setattr(engine, "CausalModel", lambda settings: tiered.engine.model)
    monkeypatch.setattr(tiered.engine.model, "resume", None)
    cache = {"disk_bytes": "1GiB", "disk_folder": tmp_path}
    with pytest.raises(ValueError, match="warms up"), serve(cache=cache):
        pass
    assert not any(tmp_path.iterdir())


SMALL = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 4}


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(**SMALL),
        transformers.Qwen3Config(**SMALL, num_key_value_heads=2, intermediate_size=32),
    ],
    ids=lambda config: config.model_type,
)
def test_other_architectures_resume_from_blocks_on_disk(tiered, tmp_path, config):
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tiered.engine.model.tokenizer.save_pretrained(tmp_path)
    model = CausalModel(EmbeddedSettings(model=str(tmp_path), device="cpu", block_size=4))
    _, disk = model.make_stores(CacheSettings(disk_bytes="1MiB", disk_folder=tmp_path))
    token_ids, past = list(range(10)), model.resume([])
    expected = model.forward(token_ids, past)
    blocks = [disk.get(disk.put(model.block_at(past, position))) for position in range(2)]
    disk.close()
    torch.testing.assert_close(model.forward(token_ids[8:], model.resume(blocks)), expected)
