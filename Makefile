PYTHON ?= python3
BIN := .venv/bin
# Test processes fill the cores, so the threads of their BLAS would only wait for each other.
ONE_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1

.PHONY: demo test test-lowest lint docs bench

demo: .venv/.has-package
	$(BIN)/markovshift run quickstart

test: .venv/.has-test
	$(ONE_THREAD) $(BIN)/pytest --numprocesses=auto --maxprocesses=4

# The same tests, on the lowest version of each library that pyproject.toml allows.
test-lowest: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--requirements pyproject.toml --extra test --editable .
	$(ONE_THREAD) .venv-lowest/bin/pytest --numprocesses=auto --maxprocesses=4

lint: .venv/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site: open build/manual/index.html.
docs: .venv/.has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/manual

# All benchmarks, or those named: make bench BENCH="neighbors growth"
bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
