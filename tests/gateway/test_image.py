"""What can be checked of the Dockerfile without building it."""

import re
from pathlib import Path

import pytest
import yaml

from tiers.classifier import hub_model, reader
from tiers.classifier.encoder import scorer
from tiers.settings import ClassifierSettings

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "configs/deploy/Dockerfile").read_text()


def test_the_engines_image_is_the_release_that_the_tests_step():
    tested = (ROOT / "tests/vllm/environments/contract.wheel.txt").read_text()
    assert "vllm==" + re.search(r"ENGINE_IMAGE=vllm/vllm-openai:v(\S+)", DOCKERFILE)[1] in tested


@pytest.mark.parametrize(
    ("backend", "device", "model", "num_models"),
    [("cpu", "cpu", "", 1), ("cu130", "cuda", "", 2), ("cu130", "cuda", "maker/tagger", 1)],
)
def test_the_build_caches_every_model_that_a_pod_loads(
    monkeypatch, backend, device, model, num_models
):
    loaded = []
    monkeypatch.setattr(hub_model, "HubScorer", lambda name, *_: loaded.append(name))
    monkeypatch.setattr(scorer, "EncoderScorer", lambda settings: loaded.append(settings.model))
    monkeypatch.setenv("TORCH_BACKEND", backend)
    monkeypatch.setenv("TIER2_MODEL", model)
    monkeypatch.setattr(reader, "choose_device", lambda setting: "cpu")
    exec(re.search(r"<<'PYTHON'\n(.*)\nPYTHON", DOCKERFILE, re.DOTALL)[1], {})
    cached, loaded = loaded, []

    settings = yaml.safe_load(
        (ROOT / "configs/deploy/kubernetes/settings/detector.yaml").read_text()
    )
    tier2 = settings["detector"].get("tier2", {}) | {"model": model or None}
    monkeypatch.setattr(reader, "choose_device", lambda setting: device)
    reader.load_classifier(ClassifierSettings(**tier2))
    assert loaded == cached
    assert len(loaded) == num_models
