#!/bin/sh
# What `make test-vllm` runs: the contract tests in each version's own environment, and then the
# end-to-end tests, from the project's environment, against one real server.
set -eu
cd "$(dirname "$0")/../.."
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1

for kind in contract server; do
    tests/vllm/install.sh $kind
    # One environment has what the detector imports, and the other what Mistral's tokenizer does.
    [ $kind = contract ] && skip=test_tekken.py || skip=test_detector.py
    env -u PYTHONDONTWRITEBYTECODE ".venv-vllm-$kind/bin/python" -m pytest --quiet \
        --disable-warnings --confcutdir tests/vllm/contract tests/vllm/contract \
        --ignore tests/vllm/contract/$skip
done
"${SAFEKV_PYTHON:-.venv/bin/python}" -m pytest --durations 8 tests/vllm
