PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
EXAMPLES := .venv/examples-installed

OUT ?= .roofproof/gpu
DEVICE ?= cuda

.PHONY: check test lint speed strength gpu

check: $(INSTALLED)  ## Verify the built-in calculators and kernel
	$(BIN)/roofproof check

test: $(EXAMPLES)  ## Every law, and the tests of the tool itself
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(INSTALLED)  ## Style, types and import direction
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

speed: $(INSTALLED)  ## Measure the tool against its time and memory budgets
	$(BIN)/python tests/speed.py

strength: $(INSTALLED)  ## Planted faults on ten seeds, and mutants of impl
	$(BIN)/python -m tests.strength

# It installs nothing, so that it runs on a bare GPU machine with no network.
gpu:  ## The kernel laws, the benchmark, compute-sanitizer and a sweep of launch settings
	PYTHONPATH="$(CURDIR)" $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) \
		-m roofproof.gpu_tests.everything "$(OUT)" --device $(DEVICE)

$(INSTALLED): constraints.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(EXAMPLES): $(INSTALLED) examples/requirements.txt
	$(BIN)/pip install --quiet --no-deps --requirement examples/requirements.txt
	touch $@
