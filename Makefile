PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-all test-slow test-conformance test-gpu lint docs notebooks benchmarks

demo: $(VENV)/.with-plots
	$(BIN)/npu-emu demo

test: $(VENV)/.with-dev
	$(PYTEST) -m "not slow and not conformance"

test-slow: $(VENV)/.with-dev
	$(PYTEST) --dist load -m "slow and not conformance"

test-conformance: $(VENV)/.with-dev
	$(PYTEST) --dist load -m conformance

test-all: test test-conformance test-slow

test-gpu: $(VENV)/.with-dev $(VENV)/.with-cuda
	NPU_EMU_REQUIRE_GPU=1 $(BIN)/pytest tests/target/numerics tests/models/test_gpu.py

lint: $(VENV)/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.with-docs
	$(BIN)/mkdocs build

notebooks: $(VENV)/.with-notebooks
	$(BIN)/jupyter lab notebooks

benchmarks: $(VENV)/.with-dev
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# Installs the project with one extra.
$(VENV)/.with-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	@touch $@
