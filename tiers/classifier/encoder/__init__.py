"""Tier 2's default model: a skim of convolutions, then six small transformer layers."""

import os

# ONNX Runtime reports to its makers as it loads, before any call could switch that off.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
