# Build from the repository's root.
ARG ENGINE_IMAGE=vllm/vllm-openai:v0.36.0

# An engine's own image, vLLM's or SGLang's, with the hook added:
#   docker build -f configs/deploy/Dockerfile --target engine --build-arg ENGINE_IMAGE=IMAGE .
FROM $ENGINE_IMAGE AS engine
RUN --mount=target=/source,rw python3 -m pip install --no-cache-dir /source/serving_hooks

# One image for the gateway, the detector and Ray's pods:
#   docker build -f configs/deploy/Dockerfile -t safekv .
FROM python:3.11-slim-bookworm

# A CUDA build, such as cu130, lets Tier 2 use a GPU.
ARG TORCH_BACKEND=cpu

# tini reaps the processes that `ray start` leaves behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home safekv

# Into /usr/local, not a virtual environment: KubeRay starts a login shell, which resets PATH.
RUN --mount=target=/source,rw \
    pip install --no-cache-dir 'uv>=0.9,<1' \
    && uv pip install --system --no-cache --compile-bytecode \
        --torch-backend "$TORCH_BACKEND" '/source[serve]' \
    && pip uninstall --yes uv

USER 10001:10001
ENV HOME=/home/safekv \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1
WORKDIR $HOME

# Unless it finds this file, a Ray head asks the cloud's metadata service where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml

# Pods cannot reach the hub, so Tier 2's models are cached now. Set this if `tier2.model` is set.
ARG TIER2_MODEL=""
# On a GPU, a second model reads beside SafeKV's own. A build sees no GPU, so it must ask for it.
RUN python - <<'PYTHON'
import os
from tiers.classifier.reader import load_classifier
from tiers.settings import ClassifierSettings

first = ClassifierSettings(model=os.environ["TIER2_MODEL"] or None)
has_second = first.is_own_model and os.environ["TORCH_BACKEND"] != "cpu"
load_classifier(first.model_copy(update={"second_reader": has_second}))
PYTHON
ENV HF_HUB_OFFLINE=1

ENTRYPOINT ["tini", "--", "safekv"]
CMD ["--help"]
