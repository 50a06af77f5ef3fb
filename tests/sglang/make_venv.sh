#!/usr/bin/env bash
# Builds a venv that runs SGLang on a CPU, for the tests alone. Needs the project's .venv.
#   make_venv.sh cache    .venv-sglang: enough for the cache classes
#   make_venv.sh server   .venv-sglang-server: a whole server, on the torch that SGLang pins (6 GB)
set -euo pipefail
cd "$(dirname "$0")/../.."

case "${1:-}" in
  cache) venv=.venv-sglang ;;
  server) venv=.venv-sglang-server ;;
  *) echo "usage: $0 cache|server" >&2; exit 2 ;;
esac
stamp=$(cat tests/sglang/{make_venv.sh,requirements.txt,stand_ins.py} serving_hooks/pyproject.toml | cksum)
[[ -f $venv/stamp && $(<"$venv/stamp") == "$stamp" ]] && exit 0

echo "Building $venv" >&2
install() { .venv/bin/uv pip install --quiet --system-certs --python "$venv/bin/python" "$@"; }
.venv/bin/uv venv --quiet --clear --python .venv/bin/python "$venv"
if [[ $1 == cache ]]; then
  # pip follows the machine's own settings, which may offer a small CPU build. uv does not.
  .venv/bin/python -m pip download --quiet --no-deps --dest "$venv/wheels" torch==2.13.0
  install "$venv"/wheels/*.whl triton==3.9.0
  rm -r "$venv/wheels"
else
  install torch==2.15.0 torchvision==0.29.2
fi
install --no-deps --requirement tests/sglang/requirements.txt --editable serving_hooks

packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp tests/sglang/stand_ins.py "$packages"
echo "import stand_ins" >"$packages/stand_ins.pth"
echo "$stamp" >"$venv/stamp"
