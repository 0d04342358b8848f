name: search

# The gate always draws the same examples. This draws others, and many more.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: A seed to replay
        default: random

permissions:
  contents: read

jobs:
  search:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        profile: [quick, deep]
    env:
      PROFILE: ${{ matrix.profile }}
      SEED: ${{ inputs.seed || 'random' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make search PROFILE="$PROFILE" SEED="$SEED" SUMMARY="$GITHUB_STEP_SUMMARY"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: counterexamples-${{ matrix.profile }}
          path: .roofproof/failures
          include-hidden-files: true

  vllm:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      SEED: ${{ inputs.seed || 'random' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: |
            constraints.txt
            tools/vllm-requirements.txt
      - run: make vllm-search PROFILE=ci SEED="$SEED" SUMMARY="$GITHUB_STEP_SUMMARY"
      - name: The oracle's own tests, which skip where vLLM is not set up
        if: ${{ !cancelled() }}
        run: .venv/bin/pytest tests/properties/test_live_vllm.py
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: counterexamples-vllm
          path: .roofproof/failures
          include-hidden-files: true

  slow:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [engines, history, test-nightly]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: make ${{ matrix.target }}
