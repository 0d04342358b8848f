PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

OUT ?= .roofproof/gpu
DEVICE ?= cuda

.PHONY: check test lint speed gpu

check: $(INSTALLED)  ## Verify the built-in calculators and kernel
	$(BIN)/roofproof check

test: $(INSTALLED)  ## Every law, and the tests of the tool itself
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(INSTALLED)  ## Style, types and import direction
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: $(INSTALLED)  ## Measure the tool against its time and memory budgets
	$(BIN)/python tests/speed.py

# It installs nothing, so that it runs on a bare GPU machine with no network.
gpu:  ## The kernel laws, the benchmark, compute-sanitizer and a sweep of launch settings
	PYTHONPATH="$(CURDIR)" $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) \
		-m roofproof.gpu_tests.everything "$(OUT)" --device $(DEVICE)

$(INSTALLED): constraints.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
