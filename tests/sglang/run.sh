#!/usr/bin/env bash
#   run.sh cache    churn on SGLang's cache classes
#   run.sh server   the demo, `safekv verify`, two ranks and kinds of model, on whole servers
set -euo pipefail
cd "$(dirname "$0")/../.."
tests/sglang/make_venv.sh "${1:-}"
# SGLang's processes import the same thousands of files, and each would compile them anew.
unset PYTHONDONTWRITEBYTECODE

if [[ $1 == cache ]]; then
  OMP_NUM_THREADS=1 exec .venv-sglang/bin/python -m pytest --confcutdir=tests/sglang \
    --disable-warnings tests/sglang/cache "${@:2}"
fi

# One of SGLang's listeners binds all interfaces, so it gets a network with loopback alone.
# The models must be fetched before that, and the demo does it.
[[ -f .venv-sglang-server/has-models ]] || .venv/bin/python -m safekv demo
touch .venv-sglang-server/has-models
exec unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
  bash -c 'ip link set lo up && .venv/bin/python -m pytest tests/sglang/test_{server,ranks,models}.py "$@"' \
  bash "${@:2}"
