#!/usr/bin/env bash
#   run.sh request-types   the gateway's fields and media ids, on vLLM's and SGLang's own types
#   run.sh litellm         the manual's callback, in a real LiteLLM proxy
#   run.sh quick-start     the manual's first commands, on a real vLLM server
set -euo pipefail
cd "$(dirname "$0")/../../.."
here=tests/gateway/peers
unset PYTHONDONTWRITEBYTECODE
export VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 SGLANG_HOST_IP=127.0.0.1

case ${1:-} in
request-types)
  tests/vllm/install.sh server
  tests/sglang/make_venv.sh cache
  for pair in vllm:.venv-vllm-server sglang:.venv-sglang; do
    "${pair#*:}/bin/python" -m pytest --quiet --disable-warnings --confcutdir=$here \
      "$here/test_${pair%:*}_types.py"
  done
  ;;
litellm)
  .venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .venv-litellm
  .venv/bin/uv pip install --quiet --system-certs --python .venv-litellm/bin/python \
    'litellm[proxy]==1.108.22' ./serving_hooks
  # LiteLLM fetches several lists as it starts, so it gets a network with loopback alone.
  unshare --map-root-user --net \
    bash -c "ip link set lo up && .venv/bin/python -m pytest $here/test_litellm.py"
  ;;
quick-start)
  .venv/bin/python -m pytest $here/test_quick_start.py
  ;;
*)
  echo "say which: request-types, litellm or quick-start" >&2
  exit 2
  ;;
esac
