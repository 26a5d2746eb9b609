# `make demo` and `make test` each build the environment that they need, under .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all test-gpu lint plots benchmark-environment

demo: .venv/.base
	mkdir -p build
	$(BIN)/tightknit train examples/penguins.csv --target species -o build/penguins.safetensors
	$(BIN)/tightknit evaluate build/penguins.safetensors examples/penguins.csv
	$(BIN)/tightknit predict build/penguins.safetensors examples/penguins.csv --proba -o build/predictions.csv
	head -n 4 build/predictions.csv

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto --dist worksteal -m "not slow"

# Also the slow tests: MPI, Dask, killed runs, crossed features and other CPUs' kernels.
test-all: test
	$(BIN)/python -m pytest -q -m slow

# On a machine with an NVIDIA GPU.
test-gpu: .venv/.test
	$(BIN)/python -m pytest -q tests/backends/gpu --card
	$(BIN)/python benchmarks/gpu.py

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

plots: .venv/.test
	$(BIN)/python tests/test_docs.py

benchmark-environment: .venv/.benchmark

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.test .venv/.benchmark: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@
