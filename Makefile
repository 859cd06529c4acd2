PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
MODEL_TESTS := $(addprefix tests/,training series runtime report export files cuda)

.PHONY: demo test test-models test-interfaces lint format wire gpu-check bench

demo: .venv/.demo
	$(BIN)/latentd demo

# Two halves of about equal length, side by side. Each trains the shared models once.
test: .venv/.dev
	$(MAKE) --jobs=2 --keep-going --output-sync test-models test-interfaces

test-models: .venv/.dev
	$(BIN)/pytest $(MODEL_TESTS)

test-interfaces: .venv/.dev
	$(BIN)/pytest $(addprefix --ignore=,$(MODEL_TESTS))

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

wire: $(BIN)/pip
	scripts/generate_wire.sh

# In an environment of its own, because the two ONNX Runtime wheels overwrite each other.
gpu-check:
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/pip install --quiet --constraint constraints.txt --editable ".[gpu,train]"
	.venv-gpu/bin/python scripts/gpu_check.py

bench: bench-serving

# Byte-compiled, as pip leaves an ordinary install and the peers.
bench-%: .venv/.bench
	$(BIN)/python -m compileall -q core files runtime service batch cli export training report
	$(BIN)/python benchmarks/$*.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv. PyTorch is large, so this takes a few minutes."
	$(INSTALL) --editable ".[cpu,train]"
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[cpu,train,ray,otel,dev]"
	@touch $@

.venv/.bench: .venv/.dev
	$(INSTALL) pyod tqdm
	@touch $@
