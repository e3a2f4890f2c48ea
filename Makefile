PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: demo quick test suite bounds lint docs bench

demo: .venv/has-core
	$(BIN)/streamfair demo

quick: .venv/has-quick
	$(BIN)/pytest --quick --numprocesses 2 --dist loadfile

# With --jobs, the other checks use the time in which the suite waits for servers.
test: lint bounds docs suite

# Many tests wait for servers, so three workers keep two cores busy. Idle BLAS threads would spin on them.
suite: .venv/has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# Kernels check no bounds, so here they are compiled to, and run on every estimator, at their limits and on damaged input.
bounds: .venv/has-test
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 NUMBA_CACHE_DIR=.cache/numba-bounds nice $(BIN)/pytest -p no:cacheprovider \
		tests/golden/test_estimators.py tests/learners/test_contract.py tests/learners/test_encoding.py \
		tests/events/test_scanning.py tests/connectors/test_record_batches.py \
		-k "fuzz or would_have or stops_growing or long_batch or quick_paths"

lint: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	nice $(BIN)/mypy
	$(BIN)/lint-imports

# The manual, as a site in site/. A broken link, a page outside the navigation or a faulty docstring fails it.
docs: .venv/has-test
	nice $(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --doctree-dir .cache/doctrees docs site

bench: .venv/has-test
	$(BIN)/pip install --quiet --no-deps capymoa  # for its MOA jar alone
	$(BIN)/python -m benchmarks --data $(DATA) $(ONLY)

.venv/has-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	touch $@
