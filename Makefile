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

# A real server for each layout of KV cache, and two behind a router. About ten minutes.
test-vllm-models: $(INSTALLED)
	$(BIN)/pytest tests/vllm/models

test-sglang-cache: $(INSTALLED)
	tests/sglang/run.sh cache

test-sglang: $(INSTALLED)
	tests/sglang/run.sh server

# Trains Tier 2's shipped weights again. docs/model-card.md lists the files that CORPUS holds.
TAUGHT := aci_visits.jsonl emobench.jsonl hwu_commands.jsonl mts_dialog.jsonl
WEIGHTS := tiers/classifier/encoder/weights.safetensors
TRAIN := $(BIN)/safekv train build/weights/*.jsonl --hold-out --learning-rate 1e-4 --threads 2
# In two rounds, since each begins by finding the false alarms of the weights that it starts from.
weights: $(INSTALLED) $(addprefix build/weights/,$(TAUGHT))
	cp -n $(CORPUS)/*.jsonl build/weights
	git show 8ddc4ce:tiers/encoder/weights.safetensors >build/weights/0.safetensors
	$(TRAIN) --start build/weights/0.safetensors --steps 800 --seed 15 --out build/weights/1.safetensors
	$(TRAIN) --start build/weights/1.safetensors --steps 1200 --seed 16 --out build/weights/2.safetensors
	cp build/weights/2.safetensors $(WEIGHTS)

build/weights/%.jsonl: | $(INSTALLED)
	$(BIN)/safekv label $(CORPUS)/$*.jsonl --out build/weights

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
