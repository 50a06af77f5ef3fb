"""The default model's two runtimes, and the other back ends."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from configs.yaml_file import FileError
from safekv.training.mixture import Mixture
from tiers.base import Passage
from tiers.classifier.encoder.base_model import SMALL
from tiers.classifier.encoder.inputs import Reader
from tiers.classifier.encoder.network import Batch
from tiers.classifier.encoder.onnx_runtime import OnnxRuntime
from tiers.classifier.encoder.stages import score_tokens
from tiers.classifier.encoder.torch_runtime import TorchRuntime
from tiers.classifier.encoder.weights import SHIPPED, read_weights, write_weights
from tiers.classifier.fingerprint import classifier_fingerprint
from tiers.classifier.reader import load_classifier
from tiers.settings import ClassifierSettings


def read(text, low=0.3, **settings):
    classifier = load_classifier(ClassifierSettings(**settings))
    return classifier.read([Passage(text, 0, len(text), low)])[0]


def test_int8_agrees_with_the_batched_network_that_gpus_run():
    weights, reader = read_weights(SHIPPED), Reader()
    recipe = "Let the dough rest in a warm place until it has doubled. " * 6
    texts = [
        "My name is Margaret Ellison.",
        recipe,
        f"{recipe}Ring Paul Okafor about it. {recipe}",
    ]
    tokens = [reader.tokens(text) for text in texts]
    runtimes = (
        OnnxRuntime(weights, reader.vectors, 1),
        TorchRuntime(weights, reader.vectors, "cpu", 2),
    )
    quick, exact = (score_tokens(runtime, tokens) for runtime in runtimes)
    assert [one is None for one in quick] == [one is None for one in exact] == [False, True, False]
    assert len(quick[2].tokens) < len(tokens[2]) / 3

    # A score jumps where a stage clears its token, so the stages are compared before that.
    for quick, exact in zip(*(stages(runtime, tokens) for runtime in runtimes), strict=True):
        assert np.abs(quick - exact)[1:-1].max() < 0.15


def test_a_stage_copies_from_its_device_once_and_batching_moves_no_score(monkeypatch):
    weights, reader = read_weights(SHIPPED), Reader()
    tokens = [reader.tokens(f"{'So it goes. ' * n}Ring Paul Okafor.") for n in (30, 0, 9, 3, 1)]
    alone = [score_tokens(TorchRuntime(weights, reader.vectors, "cpu", 1), [t])[0] for t in tokens]
    copies = []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(tensor.dtype) or tensor)
    together = score_tokens(TorchRuntime(weights, reader.vectors, "cpu", 2), tokens)
    assert copies.count(torch.float32) == 3
    for one, other in zip(alone, together, strict=True):
        assert np.allclose(one.scores, other.scores, atol=1e-4)


def test_word_vectors_give_the_same_batch_from_a_tensor_as_a_gpu_holds_them():
    reader, like = Reader(), torch.ones(1, dtype=torch.float16)
    tokens = [reader.tokens(text) for text in ("It is.", "It is not so.")]
    vectors = np.array(reader.vectors[: max(text.ids.max() for text in tokens) + 1])
    mapped, held = (Batch.of(tokens, one, like) for one in (vectors, torch.tensor(vectors).half()))
    assert torch.equal(mapped.vectors, held.vectors)


def stages(runtime, tokens):
    """The probabilities of every stage, for every text."""
    first, states = zip(*runtime.screen(tokens), strict=True)
    skimmed = [1 / (1 + np.exp(-odds)) for odds in runtime.skim(tokens)]
    exponents = map(np.exp, (*first, *runtime.finish(states)))
    return skimmed + [rows / rows.sum(1, keepdims=True) for rows in exponents]


@pytest.mark.parametrize("layer", ["skim.head", "screen_head", "head"])
def test_an_overflow_in_any_stage_reads_as_private(layer):
    weights, reader = read_weights(SHIPPED), Reader()
    # The earlier stages pass the text on, and the last one clears it.
    weights["skim.head.weight"][:] = weights["screen_head.weight"][:] = 0
    weights["skim.head.bias"][:] = weights["screen_head.bias"][:] = 0
    weights["head.bias"][0] = 50

    def highest():
        runtime = TorchRuntime(weights, reader.vectors, "cpu", 1)
        return score_tokens(runtime, [reader.tokens("The sky is blue.")])[0].scores.max()

    assert highest() < 0.01
    weights[f"{layer}.bias"][:] = np.nan
    assert highest() == 1


def test_a_stricter_threshold_never_shares_more():
    classifier, mixture = load_classifier(ClassifierSettings()), Mixture([], seed=0)

    def boundary(text, low):
        (reading,) = classifier.read([Passage(text, 0, len(text), low)])
        return min((one.start for one in (reading.private, *reading.doubts) if one), default=10**6)

    texts = [mixture.draw().text for _ in range(60)]
    boundaries = [[boundary(text, low) for low in (0.02, 0.3, 0.65)] for text in texts]
    assert all(one == sorted(one) for one in boundaries)
    assert any(one[0] < one[-1] for one in boundaries)


def test_the_default_model_loads_without_torch_telemetry_or_the_network():
    read("Downloads the base model, if this is the first test to need it.")
    program = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
def audit(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo")
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.addaudithook(audit)
from tiers.classifier.reader import ClassifierSettings, load_classifier
load_classifier(ClassifierSettings(device="cpu"))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=SHIPPED.parents[2])


def test_a_hub_token_classifier_can_stand_in():
    text = "!?" * 400 + " That was noise. My name is Margaret Ellison."
    assert read(text, model="dslim/distilbert-NER").private.start == text.index("Margaret")


def test_a_prompted_chat_model_scores_the_whole_window():
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    reading = read("I have asthma.", 1e-6, model=model, prompted=True, high=1)
    assert [(doubt.start, doubt.end) for doubt in reading.doubts] == [(0, 14)]


def test_a_file_that_is_not_weights_is_refused(tmp_path):
    (tmp_path / "x.safetensors").write_text("no")
    with pytest.raises(FileError, match="cannot read the weights"):
        read("", model=str(tmp_path / "x.safetensors"))


@pytest.mark.parametrize(
    ("header", "more"),
    [({"version": "3"}, {}), ({"version": "4", "review_base": "x@1"}, {"review.a": np.ones(1)})],
)
def test_weights_of_earlier_releases_open(tmp_path, header, more):
    path, shipped = tmp_path / "old.safetensors", read_weights(SHIPPED)
    save_file(shipped | more, path, {"format": "safekv-tier2", "base": str(SMALL)} | header)
    assert read_weights(path).keys() == shipped.keys()
    assert read("My name is Margaret Ellison.", model=str(path), review=True).private.start == 11


def test_weights_without_stages_are_refused(tmp_path):
    write_weights(tmp_path / "x.safetensors", {"review.a": np.ones(1)})
    with pytest.raises(FileError, match="no weights for the stages"):
        read_weights(tmp_path / "x.safetensors")


def test_the_fingerprint_follows_the_weights_and_the_thresholds(tmp_path):
    path = tmp_path / "own.safetensors"

    def fingerprint(content, **settings):
        path.write_bytes(content)
        return classifier_fingerprint(ClassifierSettings(model=str(path), **settings))

    assert fingerprint(b"a") == fingerprint(b"a", threads=4, batch_size=4)
    assert len({fingerprint(b"a"), fingerprint(b"b"), fingerprint(b"a", high=0.9)}) == 3


def test_a_second_reader_stops_what_the_first_lets_pass():
    # This tagger marks every person, and the shipped model leaves public figures alone.
    text, second = "What did Hannah Arendt say about work?", "dslim/distilbert-NER"
    assert read(text, second_model=second, device="cpu").private is None
    assert read(text, second_model=second, second_reader=True).private.start == 9
    assert read("I have epilepsy.", second_model=second, second_reader=True).private
