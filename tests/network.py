"""Runs a command in a network of its own, where loopback is all there is."""

import os
import shutil
import subprocess

import pytest
from huggingface_hub import snapshot_download

from safekv.bench.harness.detector import MODEL
from tiers.classifier.reader import load_classifier
from tiers.settings import ClassifierSettings


def on_loopback_alone(*command):
    """Caches the models first."""
    namespace = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    if not all(map(shutil.which, ("unshare", "strace", "ip"))) or subprocess.call(
        [*namespace, "true"]
    ):
        assert not os.environ.get("SAFEKV_TEST_REQUIRE_TOOLS")
        pytest.skip("needs strace, ip, and leave to make a network namespace")
    snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    load_classifier(ClassifierSettings())
    return [*namespace, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]
