#!/bin/sh
# Usage: install.sh server|contract
# Builds .venv-vllm-server (a whole vLLM server for the CPU) or .venv-vllm-contract (enough of the
# makers' wheel to step its scheduler). Does nothing if the folder is up to date.
set -eu

kind=${1:?say which environment: server or contract}
here=$(cd "$(dirname "$0")" && pwd)
lists=$here/environments
venv=$here/../../.venv-vllm-$kind
hook=$here/../../serving_hooks
tools=$here/../../.venv-vllm-tools
torch=torch==2.13.0

if [ "$kind" = server ] && ! PATH=$PATH:/sbin ldconfig -p | grep -q libnuma.so.1; then
    [ "$(id -u)" = 0 ] || { echo "vLLM needs libnuma1: sudo apt-get install libnuma1" >&2; exit 1; }
    { apt-get update -qq && apt-get install -qq --yes libnuma1; } >&2
fi

stamp=$(cat "$0" "$lists/$kind".*txt "$lists/excluded.txt" "$hook/pyproject.toml" | cksum)
[ "$(cat "$venv/stamp" 2>/dev/null)" != "$stamp" ] || exit 0
echo "Building .venv-vllm-$kind" >&2

# pip fetches torch, as its settings may point at a CPU build. uv does the rest, many times faster.
if ! ls "$tools"/torch-2.13.0*.whl >/dev/null 2>&1; then
    "${PYTHON:-python3}" -m venv "$tools"
    "$tools/bin/pip" install --quiet uv >&2
    "$tools/bin/pip" download --quiet --no-deps --dest "$tools" "$torch" >&2
fi
install() { "$tools/bin/uv" pip install --quiet --system-certs --python "$venv/bin/python" "$@"; }

"$tools/bin/uv" venv --quiet --clear --python "$tools/bin/python" "$venv"
install "$tools"/torch-2.13.0*.whl pytest pytest-asyncio pytest-timeout
install --no-deps --requirements "$lists/$kind.wheel.txt"
install --requirements "$lists/$kind.txt" --excludes "$lists/excluded.txt" --editable "$hook"
echo "$stamp" >"$venv/stamp"
