#!/bin/sh
# What `make test-vllm` runs: the contract tests in each version's own environment, and then the
# end-to-end tests, from the project's environment, against one real server.
set -eu
cd "$(dirname "$0")/../.."
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1

for kind in contract server; do
    tests/vllm/install.sh $kind
    env -u PYTHONDONTWRITEBYTECODE ".venv-vllm-$kind/bin/python" -m pytest --quiet \
        --disable-warnings --confcutdir tests/vllm/contract tests/vllm/contract
done
"${SAFEKV_PYTHON:-.venv/bin/python}" -m pytest --durations 8 tests/vllm
