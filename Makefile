PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast lint docs notebooks

demo: .venv/.core
	$(BIN)/somrl train MountainCar-v0

test: .venv/.tools
	$(BIN)/pytest -n auto --dist worksteal

test-fast: .venv/.tools
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

lint: .venv/.tools docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.tools
	$(BIN)/mkdocs build --strict

notebooks: .venv/.tools
	OMP_NUM_THREADS=1 $(BIN)/python scripts/execute_notebooks.py notebooks/*.ipynb

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.tools: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[test,lint,docs]"
	touch $@
