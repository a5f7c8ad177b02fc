# Every target installs what it needs into .venv. It takes Python 3.11+, make and a C compiler.
# ARGS goes to the command: make test ARGS="-k rolling", make bench ARGS="--each formulas".

PYTHON ?= python3
VENV ?= .venv
BASE ?= main
MACHINE ?= $(shell uname -n)
BIN := $(abspath $(VENV))/bin
KERNELS := $(shell find src -name '*.pyx' -o -name '*.px[di]' -o -name '*.h')

.PHONY: demo test lint docs bench workloads fast-paths nist regressions record track-check clean
.PRECIOUS: $(VENV)/group-%

demo: $(VENV)/package
	$(BIN)/python examples/demo.py

test: $(VENV)/package $(VENV)/group-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

# mypy reads the types of the optional libraries, which come with the tests.
lint: $(VENV)/package $(VENV)/group-test $(VENV)/group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint $(filter-out %.h,$(KERNELS))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/group-docs
	PATH="$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

bench: $(VENV)/package $(VENV)/group-bench
	$(BIN)/python -m benchmarks.families $(ARGS)

workloads: $(VENV)/package $(VENV)/group-bench
	$(BIN)/python -m benchmarks.compare $(ARGS)

fast-paths: $(VENV)/package
	$(BIN)/python -m benchmarks.fast_paths $(ARGS)

nist: $(VENV)/package $(VENV)/group-test
	$(BIN)/python -m benchmarks.nist $(ARGS)

regressions: $(VENV)/group-track
	$(BIN)/python benchmarks/regressions.py $(BASE) HEAD $(ARGS)

record: $(VENV)/group-track
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv machine --machine $(MACHINE) > /dev/null
	$(BIN)/asv run --machine $(MACHINE) --show-stderr 'HEAD^!' $(ARGS)
	$(BIN)/asv publish

track-check: $(VENV)/package $(VENV)/group-track
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python same --quick --dry-run --show-stderr $(ARGS)

clean:
	rm -rf $(VENV) .asv build dist site src/*.egg-info
	find src -name '*.so' -delete

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/package: $(VENV)/created pyproject.toml setup.py $(KERNELS)
	@echo "Compiling the kernels, which takes a few minutes."
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/group-%: $(VENV)/created pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
