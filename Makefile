PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest
# Slow tests that lean little on the dependencies' versions, and pickles that a newer scikit-learn wrote.
NOT_ON_LOWEST := tests/test_docs.py tests/stats/test_coverage.py tests/reporting/test_browser.py \
	tests/engines/compiled/test_other_processors.py tests/execution/test_failures.py \
	tests/storage/test_migration.py tests/storage/test_fit_store.py tests/storage/test_edits.py \
	tests/conformance/test_fresh_state.py tests/test_examples.py

.PHONY: demo test test-lowest lint bench
.DELETE_ON_ERROR:

demo: .venv/installed
	$(BIN)/foldwise demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto

# The installed package beside the lowest declared versions of its dependencies, and no framework.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -q -n auto -p skip_missing --disable-warnings $(NOT_ON_LOWEST:%=--ignore=%)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(LOWEST)/pins.txt: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) -c "import tomllib; project = tomllib.load(open('$<', 'rb'))['project']; \
	print('\n'.join(project['dependencies']).replace('>=', '=='))" > $@

$(LOWEST)/installed: $(LOWEST)/pins.txt $(shell find src -type f -not -path '*/__pycache__/*')
	$(LOWEST)/bin/pip install --quiet --requirement $< '.[test]'
	touch $@
