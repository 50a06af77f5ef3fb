PYTHON ?= python3
# The version that the tests run on. The package itself accepts a range.
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-vllm test-sglang-cache test-sglang lint

demo: $(INSTALLED)
	@$(BIN)/safekv demo

test: $(INSTALLED)
	$(BIN)/pytest --durations=10

test-vllm: $(INSTALLED)
	tests/vllm/run.sh

test-sglang-cache: $(INSTALLED)
	tests/sglang/run.sh cache

test-sglang: $(INSTALLED)
	tests/sglang/run.sh server

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	@echo "Setting up .venv, which takes a minute or two." >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check uv '$(TORCH)' >&2
	@$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -e '.[dev]'
	@touch $@
