# Copy this to .github/workflows/roofproof.yml in your repository. Then set ROOFPROOF, put in your
# own file names, and delete the jobs that you do not need. docs/gate.md explains the steps.
name: roofproof

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # A placeholder: give the URL of your copy of roofproof and a commit, or the path of a wheel.
  ROOFPROOF: roofproof[qlora] @ git+https://git.example.com/roofproof.git@COMMIT

jobs:
  calculator:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Expected values come from transformers, so pin it.
      - name: Install roofproof
        run: pip install "$ROOFPROOF" torch==2.13.0 transformers==5.27.1
      # `check` takes its other options from [tool.roofproof] in pyproject.toml.
      - name: Check the calculator
        run: roofproof check --calculator mycalc.py --strict --summary "$GITHUB_STEP_SUMMARY"
      - name: Keep the failing examples
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: calculator-failures
          path: .roofproof/failures
          include-hidden-files: true

  kernel:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Register counts depend on Triton's version, so pin the one that saved cost.json.
      - name: Install roofproof
        run: pip install "$ROOFPROOF" torch==2.13.0 triton==3.7.1
      # --summary overwrites its file, and each step has its own. So keep to one command per step.
      - name: Check the kernel
        run: roofproof check --attention mykernel.py:attend --strict --summary "$GITHUB_STEP_SUMMARY"
      # Write shapes.toml as docs/cost.md shows. Create cost.json once, with --save in place of
      # --compare, and commit both.
      - name: Compare its work with the committed counts
        run: >-
          roofproof cost --attention mykernel.py:attend --shapes shapes.toml
          --compare cost.json --summary "$GITHUB_STEP_SUMMARY"
      - name: Keep the failing examples
        if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kernel-failures
          path: .roofproof/failures
          include-hidden-files: true

  sanitize:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install roofproof and your project
        run: pip install "$ROOFPROOF" pytest-xdist .
      # Your tests as they are, written for a GPU. docs/sanitize.md explains the report.
      - name: Check every Triton launch
        run: roofproof sanitize --summary "$GITHUB_STEP_SUMMARY" pytest tests -n auto
