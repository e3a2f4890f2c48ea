PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: demo quick test lint bench

demo: .venv/has-core
	$(BIN)/streamfair demo

quick: .venv/has-quick
	$(BIN)/pytest --quick --numprocesses 2 --dist loadfile

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-test
	$(BIN)/pip install --quiet --no-deps capymoa  # for its MOA jar alone
	$(BIN)/python -m benchmarks --data $(DATA) $(ONLY)

.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
