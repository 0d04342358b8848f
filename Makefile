PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
EXAMPLES := .venv/examples-installed
ROOFPROOF_VLLM ?= .roofproof/vllm
VLLM_INSTALLED := $(ROOFPROOF_VLLM)/installed

# torch warns at every trace on its fake process group.
QUIETLY := TORCH_CPP_LOG_LEVEL=ERROR PYTHONWARNINGS=ignore

# Runs the next command with an empty cache of oracle answers, and removes that afterwards.
COLD := cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && ROOFPROOF_ORACLE_CACHE="$$cache"

OUT ?= .roofproof/gpu
DEVICE ?= cuda
# A rehearsal's runs stay out of the committed history.
HISTORY ?= $(if $(filter cuda,$(DEVICE)),gpu_tests/baselines,$(OUT)/benchmarks)
MODELS ?= $(wildcard ../shared/models/configs)

# A test that hangs then ends with its stack, and does not use up the whole run.
UNLESS_IT_HANGS := -o faulthandler_timeout=900 -o faulthandler_exit_on_timeout=true

PROFILE ?= deep
SEED ?= random
SUMMARY ?= .roofproof/summary.md
NEWEST_TRITON := .roofproof/newest-triton
OLDEST := 'torch==2.11.*' 'triton==3.6.*' 'transformers==5.17.*'
LIVE_LAWS := weights_match_vllm startup_cache_matches_vllm splits_match_vllm

.PHONY: check search test test-nightly lint cost sanitize docs engines accuracy speed strength history tracking gpu
.PHONY: vllm-env vllm vllm-search newest-triton newest oldest

check: $(INSTALLED)  ## Verify the built-in calculators and kernel
	$(BIN)/roofproof check

search: $(INSTALLED)  ## The same on a fresh seed, and with more examples. It prints how to replay
	$(COLD) $(BIN)/roofproof check --profile "$(PROFILE)" --seed "$(SEED)" --summary "$(SUMMARY)"

test: $(EXAMPLES)  ## Every law, and the tests of the tool itself
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(UNLESS_IT_HANGS)

test-nightly: $(EXAMPLES)  ## The slow variants that `make test` leaves out
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m nightly

lint: $(INSTALLED)  ## Style, types and import direction
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

cost: $(INSTALLED)  ## The built-in kernel's counts, against the committed ones
	$(BIN)/roofproof cost --strict --compare gpu_tests/baselines/cost.json

sanitize: $(INSTALLED)  ## A few calls of Liger-Kernel, as it is and with a mask taken out
	$(BIN)/python -m tools.planted_mask

docs: $(INSTALLED)  ## Rewrite the generated parts of the manual
	$(BIN)/python -m tools.pages

engines: $(INSTALLED)  ## The engines' current kernels, and each finding's reproducer
	$(BIN)/python -m tools.engines

newest-triton: $(INSTALLED)  ## The interpreter's patches, a sound kernel and an unsafe one
	rm -rf $(NEWEST_TRITON)
	$(BIN)/pip install --quiet --no-deps --target $(NEWEST_TRITON) triton
	PYTHONPATH="$(CURDIR)/$(NEWEST_TRITON)" $(BIN)/pytest --numprocesses 2 --dist worksteal -m "" \
		tests/sanitizer/test_interpreter.py tests/sanitizer/test_compat.py \
		tests/sanitizer/test_simulated_gpu.py tests/sanitizing/test_launches.py \
		tests/sanitizing/test_limits.py tests/sanitizing/test_sampling.py \
		tests/sanitizing/test_sampled_loops.py tests/sanitizing/test_unwritten.py \
		tests/contracts/test_written_for_a_gpu.py::test_a_missing_barrier_fails_unless_the_compiler_adds_it \
		"tests/properties/test_planted_faults.py::test_a_sound_kernel_passes[Triton, merged behind a counter]" \
		"tests/properties/test_planted_faults.py::test_a_planted_fault_is_caught[unsafe: the counter is relaxed]"

# As a user has it: installed with no constraints, and run outside the checkout.
newest oldest:  ## The whole check, on the newest releases or on the oldest that we claim
	$(PYTHON) -m venv --clear .roofproof/$@
	.roofproof/$@/bin/pip install --quiet ".[qlora]" $(if $(filter oldest,$@),$(OLDEST))
	cd .roofproof/$@ && $(COLD) bin/roofproof check --summary "$(abspath $(SUMMARY))"

vllm-env: $(VLLM_INSTALLED)  ## Set up real vLLM, as an oracle that needs no GPU (6.4 GB)

vllm: $(INSTALLED) $(VLLM_INSTALLED)  ## Set it up, and record its answers in golden/vllm
	ROOFPROOF_VLLM="$(ROOFPROOF_VLLM)" $(BIN)/python -m tools.record_vllm

vllm-search: $(INSTALLED) $(VLLM_INSTALLED)  ## The exact calculator against it, on a fresh seed
	$(COLD) ROOFPROOF_VLLM="$(ROOFPROOF_VLLM)" $(BIN)/roofproof check --calculator exact --vllm \
		--jobs 1 $(addprefix --law ,$(LIVE_LAWS)) --profile "$(PROFILE)" --seed "$(SEED)" --summary "$(SUMMARY)"

# These five keep their figures in docs/measured.json. Run `make docs` afterwards.
accuracy: $(INSTALLED)  ## The exact calculator against the frameworks, on fresh inputs
	$(COLD) $(QUIETLY) $(BIN)/python -m tools.accuracy
	$(QUIETLY) $(BIN)/python -m tools.serving_accuracy

speed: $(EXAMPLES)  ## The tool against an earlier commit and its budgets. PARTS: tests check budgets operator
	$(BIN)/python -m tools.speed $(PARTS) $(if $(MODELS),--models "$(MODELS)")

strength: $(INSTALLED)  ## Planted and generated faults, sound subjects and mutants, on fresh seeds
	$(QUIETLY) $(BIN)/python -m tools.strength $(PARTS)

history: $(INSTALLED)  ## Bugs that those engines shipped, before and after each fix. PARTS: attention op
	$(BIN)/python -m tools.history $(PARTS)

tracking: $(INSTALLED)  ## False alarms and finds of `bench --compare`, on simulated series
	$(BIN)/python -m tools.tracking

# It installs nothing, so that it runs on a bare GPU machine with no network.
gpu:  ## The benchmarks, the kernel's laws, a sweep and compute-sanitizer. STAGES picks some
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) \
		-m roofproof.tracking.gpu.everything "$(OUT)" --device $(DEVICE) \
		--history "$(HISTORY)" $(addprefix --stage ,$(STAGES)) $(if $(filter yes,$(ACCEPT)),--accept)

$(INSTALLED): constraints.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

$(EXAMPLES): $(INSTALLED) examples/requirements.txt
	$(BIN)/pip install --quiet --no-deps --requirement examples/requirements.txt
	touch $@

# Only torch comes with its dependencies, which vary by build. vLLM's are gigabytes of GPU kernels.
$(VLLM_INSTALLED): tools/vllm-requirements.txt
	$(PYTHON) -m venv $(ROOFPROOF_VLLM)
	$(ROOFPROOF_VLLM)/bin/pip install --quiet --constraint $< $$(grep '^torch==' $<)
	$(ROOFPROOF_VLLM)/bin/pip install --quiet --no-deps --requirement $<
	touch $@
