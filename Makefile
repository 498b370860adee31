# Each target installs what it needs into .venv, and again only after setup.py changes.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-slow lint docs dev
.NOTPARALLEL:

# Trains on the embedded digits.
demo: .venv/has-package
	$(BIN)/python -m experiments.mnist --sample

# The quick tests. They need no network.
test: .venv/has-test
	$(BIN)/python -m pytest -m "not slow" -n 2

# The notebooks, the manual's examples, and the demo from a wheel and from a git URL.
test-slow: .venv/has-test
	$(BIN)/python -m pytest -m slow --durations=5

# mypy reads the types of the test extra's libraries, which the benchmarks import.
lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/.
docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

# Installs every tool, and PyTorch for the benchmarks and the tests that compare with it.
dev: .venv/has-dev
	touch .venv/has-package .venv/has-test .venv/has-lint .venv/has-docs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-package: setup.py | $(BIN)/pip
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/has-%: setup.py | $(BIN)/pip
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@ .venv/has-package
