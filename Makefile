PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test trials lint generated benchmark

demo: $(VENV)/.demo
	$(BIN)/python examples/flights/replay.py

# Three workers keep two cores busy while one waits for a server or a lock.
test: $(VENV)/.dev
	$(BIN)/pytest -q -rfEs -n 3 --dist worksteal

# `test` runs a slice of these. They take about half an hour; SEEDS=4 is a quicker look.
trials: $(VENV)/.dev
	$(BIN)/python tests/trials.py $(SEEDS)
	$(BIN)/pytest -q -n auto tests/explain tests/monitors/test_histories.py -k "planted or lost or whole" --trials 20
	$(BIN)/pytest -q -n auto --dist loadfile --trials 3 -m "matrix or at_length"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# sql/macros.sql and the tables of docs/metrics.md come from the catalogue.
generated: $(VENV)/.package
	$(BIN)/python -m apportion.macros
	$(BIN)/python docs/generate.py

# SUITES="small large scale" runs others; see docs/benchmarks.md.
benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/run.py $(SUITES)

# Older releases of DuckDB must read the results store, and run the macros and exported SQL.
$(VENV)/duckdb-%: | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ 'duckdb==$*.*'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Without bytecode, installing takes a third of the time. Python then compiles what it uses, and must keep it.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.package $(VENV)/.demo $(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(if $(filter-out package,$*),[$*])'
	touch $@
