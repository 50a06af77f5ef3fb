"""The default model's two runtimes, the other back ends, and training."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest

from safekv.cli import main
from safekv.training.grammar import Phrases
from safekv.training.mixture import Mixture
from tiers.base import Passage
from tiers.classifier import load_classifier
from tiers.encoder.graph import OnnxRuntime
from tiers.encoder.inputs import Reader
from tiers.encoder.network import TorchRuntime
from tiers.encoder.weights import SHIPPED, read_weights
from tiers.settings import ClassifierSettings
from tiers.yaml_file import FileError


def read(text, low=0.3, **settings):
    classifier = load_classifier(ClassifierSettings(**settings))
    return classifier.read([Passage(text, 0, len(text), low)])[0]


def test_int8_agrees_with_the_batched_network_that_gpus_run():
    weights, reader = read_weights(SHIPPED), Reader()
    texts = [
        "My name is Margaret Ellison.",
        "Explain why the sky is blue, in simple terms.",
        "Ring Paul Okafor about it.",
    ]
    tokens = [reader.tokens(text) for text in texts]
    runtimes = OnnxRuntime(weights, reader.vectors, 1), TorchRuntime(weights, reader.vectors, "cpu")
    for quick, exact in zip(*(runtime.run(tokens, [0] * 3) for runtime in runtimes), strict=True):
        assert np.abs(quick - exact)[1:-1].max() < 0.15
    for runtime in runtimes:
        assert [found is None for found in runtime.run(tokens, [0.4] * 3)] == [False, True, False]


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
from tiers.classifier import ClassifierSettings, load_classifier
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


def test_every_phrase_expands():
    phrases = Phrases(random.Random(0))
    for language, sections in phrases.sections.items():
        phrases.values.language = language
        for template in (template for section in sections.values() for template in section):
            example = phrases.expand(template)
            assert "«" not in example.text
            assert all(0 <= span.start <= span.end <= len(example.text) for span in example.spans)


def test_the_seed_decides_the_examples():
    def drawn(seed):
        mixture = Mixture([], seed)
        return [mixture.draw() for _ in range(200)]

    assert drawn(1) == drawn(1) != drawn(2)


def test_training_teaches_an_operators_own_kind_of_value(tmp_path, monkeypatch):
    monkeypatch.setattr("safekv.training.trainer.POOL_SIZE", 24)
    monkeypatch.setattr("safekv.training.trainer.TOKENS_PER_PASS", 100)
    text, out = "The next topic is gardening today.", tmp_path / "own.safetensors"
    row = {"text": text, "spans": [{"start": 18, "end": 27, "class": "secret"}]}
    (tmp_path / "own.jsonl").write_text(json.dumps(row))
    assert read(text).private is None
    options = ["--out", str(out), "--steps", "12", "--learning-rate", "3e-4"]
    assert main(["train", str(tmp_path / "own.jsonl"), *options]) == 0
    assert read(text, model=str(out), high=0.5).private.start <= 18


def test_a_bad_training_row_is_refused_with_its_line(tmp_path, capsys):
    (tmp_path / "own.jsonl").write_text('\n{"text": "ab", "spans": [{"start": 1, "end": 9}]}')
    assert main(["train", str(tmp_path / "own.jsonl"), "--out", f"{tmp_path}/a.safetensors"]) == 2
    assert "own.jsonl:2: a span is empty, or lies outside" in capsys.readouterr().err
