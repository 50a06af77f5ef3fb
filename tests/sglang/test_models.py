"""Kinds of model, with random weights and a declared prefix. `run.sh server` runs it."""

import itertools
import json
import subprocess
import time

import httpx
import pytest

from serving_hooks.scope import Policy, derive_salt
from tests.sglang.server import PYTHON, running_sglang, save_random_model

pytestmark = pytest.mark.timeout(2400)

ADMIN_KEY = "for-this-test"
TEXT = " ".join(f"Rule {number} holds." for number in range(60))
WINDOWS = {
    "head_dim": 16,
    "sliding_window": 64,
    "layer_types": ["sliding_attention", "full_attention"],
}


@pytest.mark.parametrize(
    ("kind", "options", "arguments"),
    [
        pytest.param("llama", {}, "", id="full"),
        pytest.param("gemma3_text", WINDOWS, "--disable-hybrid-swa-memory", id="windows"),
    ],
)
def test_a_declared_prefix_is_lent_through_flushes_and_new_weights(
    tmp_path, kind, options, arguments
):
    model, retrained, declared = (tmp_path / name for name in ("model", "new", "declared.json"))
    head = save_random_model(model, kind, **options).encode(TEXT)
    save_random_model(retrained, kind, seed=1, **options)
    declared.write_text(json.dumps({"version": 1, "prefixes": [{"name": "rules", "text": TEXT}]}))
    numbers = itertools.count()

    def ask(token_ids, policy=Policy.BORROWS):
        """A new tenant's cached tokens, and its reply's tokens and log-probabilities."""
        salt = derive_salt(bytes(16), str(next(numbers)), policy=policy)
        sampling = {"max_new_tokens": 6, "temperature": 0, "ignore_eos": True}
        body = {"input_ids": token_ids, "sampling_params": sampling, "return_logprob": True}
        meta = post("generate", cache_salt=salt, **body).json()["meta_info"]
        return meta["cached_tokens"], [n for one in meta["output_token_logprobs"] for n in one[:2]]

    def post(route, **body):
        url, headers = f"{server.url}/{route}", {"Authorization": f"Bearer {ADMIN_KEY}"}
        return httpx.post(url, json=body, headers=headers, timeout=120).raise_for_status()

    def check_loans():
        while not ask(head)[0]:
            time.sleep(0.2)
        for length in (200, len(head)):
            prompt = [*head[:length], *range(1000, 1020)]
            (num_cold, cold), (num_warm, warm) = ask(prompt, Policy.ISOLATED), ask(prompt)
            assert num_cold == 0 and length - 32 < num_warm <= length
            assert warm == pytest.approx(cold, abs=1e-3)
        return cold

    arguments += f" --chunked-prefill-size 64 --max-total-tokens 2560 --admin-api-key {ADMIN_KEY}"
    variables = {
        "SAFEKV_DETECTOR": "",
        "SAFEKV_DECLARED": str(declared),
        "TORCH_COMPILE_DISABLE": "1",
    }
    with running_sglang(tmp_path, model, arguments, **variables) as server:
        before = check_loans()
        # Each flush starts the seed again, so the next one meets it as it runs.
        for _ in range(10):
            post("flush_cache")
        assert check_loans() == pytest.approx(before, abs=1e-3)
        post("update_weights_from_disk", model_path=str(retrained), flush_cache=False)
        assert check_loans() != pytest.approx(before, abs=1e-3)
        post("update_weights_from_disk", model_path=str(model))
        assert check_loans() == pytest.approx(before, abs=1e-3)
        assert len(ask([7] * 2040)[1]) == 12
    assert "SafeKV fault" not in server.log.read_text()


def test_sglangs_own_processors_say_which_models_cache_media():
    program = """
import sys
from types import SimpleNamespace as Fields
from sglang.srt.runtime_context import get_context
from serving_hooks.sglang.support import _may_cache_media
get_context().override_server_args(device="cpu", model_impl="sglang").install()
print([_may_cache_media(Fields(hf_config=Fields(architectures=[one]))) for one in sys.argv[1:]])
"""
    models = [f"{name}ForConditionalGeneration" for name in ("Gemma3", "Qwen2VL", "KimiK3", "No")]
    output = subprocess.check_output([PYTHON, "-c", program, *models], text=True)
    assert output.splitlines()[-1] == "[False, False, True, True]"
