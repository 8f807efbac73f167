# Each target makes .venv if need be, and installs into it what it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed-core
	$(BIN)/dumpscope demo $(ARGS)

test: .venv/installed-test
	@$(BIN)/python -m compileall -q app  # once, rather than in each process that a test starts
	$(BIN)/pytest --numprocesses=3 --dist=loadfile $(ARGS)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-test
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv. The first time takes a minute or two."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
