PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test trials lint generated benchmark

demo: $(VENV)/.package
	$(BIN)/apportion demo

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

# `test` runs 2 of these trials and allows no miss. Run all 20 after a change to how explain searches.
trials: $(VENV)/.dev
	$(BIN)/pytest -q -n auto tests/test_explain.py -k planted --trials 20

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# sql/macros.sql and the tables of docs/metrics.md come from the catalogue.
generated: $(VENV)/.package
	$(BIN)/python -m apportion.macros
	$(BIN)/python docs/generate.py

# SUITES="small large scale" runs others; see docs/benchmarks.md.
benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/run.py $(SUITES)

# The oldest DuckDB that must read the results store.
$(VENV)/duckdb-1.4: | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ 'duckdb==1.4.*'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Without bytecode, installing takes a third of the time. Python then compiles what it uses, and must keep it.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/.package $(VENV)/.dev $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(if $(filter-out package,$*),[$*])'
	touch $@
