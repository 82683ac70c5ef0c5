PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install install-dev demo test lint bench

install: .venv/installed
install-dev: .venv/installed-dev

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml scripts/install.py | $(BIN)/python
	$(BIN)/python scripts/install.py --editable
	touch $@

.venv/installed-dev: pyproject.toml scripts/install.py | $(BIN)/python
	$(BIN)/python scripts/install.py --editable dev
	touch $@ .venv/installed

demo: install
	$(BIN)/cavum demo

test: install-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install-dev
	$(BIN)/python -m benchmarks
