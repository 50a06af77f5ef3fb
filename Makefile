PYTHON ?= python3
# The version that the tests run on. The package itself accepts a range.
TORCH ?= torch==2.13.0
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: weights demo test test-vllm test-vllm-models test-sglang-cache test-sglang reference lint
.PHONY: test-request-types test-litellm test-quick-start

demo: $(INSTALLED)
	@$(BIN)/safekv demo

test: $(INSTALLED)
	$(BIN)/pytest --durations=10

test-vllm: $(INSTALLED)
	tests/vllm/run.sh

# Real servers: each layout of KV cache, each API, a router, and two models. About ten minutes.
test-vllm-models: $(INSTALLED)
	$(BIN)/pytest tests/vllm/models

# Captures real agent clients, and runs each as a tenant. It needs npm, Node.js 22 and `unshare`.
# Name one as codex-terminal to run its interactive mode.
CLIENTS ?= claude-code codex hermes opencode pi
.PHONY: test-clients
test-clients: $(INSTALLED)
	SAFEKV_TEST_CLIENTS='$(CLIENTS)' $(BIN)/pytest tests/vllm/models/test_clients.py

test-sglang-cache: $(INSTALLED)
	tests/sglang/run.sh cache

test-sglang: $(INSTALLED)
	tests/sglang/run.sh server

# Trains Tier 2's shipped weights again. docs/model-card.md lists the files that CORPUS holds.
# There are two rounds, since each begins by finding the false alarms of the weights that it is given.
# The second leaves out MT-Bench-101, whose unlabelled disclosures would be learnt as harmless.
W := build/weights
TAUGHT := $(addprefix $(W)/,aci_visits.jsonl emobench.jsonl hwu_commands.jsonl mts_dialog.jsonl)
TRAIN := $(BIN)/safekv train --hold-out --learning-rate 1e-4 --threads 2

weights: $(W)/first-round
	$(TRAIN) $$(ls $(W)/*.jsonl | grep -v mtbench101) --start $(W)/1.safetensors \
	    --steps 1200 --seed 16 --out $(W)/2.safetensors
	cp $(W)/2.safetensors tiers/classifier/encoder/weights.safetensors

$(W)/first-round: $(TAUGHT)
	cp -n $(CORPUS)/*.jsonl $(W)
	git show 8ddc4ce:tiers/encoder/weights.safetensors >$(W)/0.safetensors
	$(TRAIN) $(W)/*.jsonl --start $(W)/0.safetensors --steps 800 --seed 15 --out $(W)/1.safetensors
	touch $@

$(W)/%.jsonl: | $(INSTALLED)
	$(BIN)/safekv label $(CORPUS)/$*.jsonl --out $(W)

test-request-types test-litellm test-quick-start: $(INSTALLED)
	tests/gateway/peers/run.sh $(@:test-%=%)

reference: $(INSTALLED)
	$(BIN)/python docs/make_reference.py >docs/reference.md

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
