name: gpu

# Never on a pull request: a stranger's code must not run on a self-hosted machine.
on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run the baseline, even if it regressed
        type: boolean

permissions:
  contents: read

concurrency: gpu  # timings need the GPU to themselves

jobs:
  gpu:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      # The history lies outside the checkout, which is cleaned, and outside Actions' cache, which
      # expires. It starts from the committed runs, and each archive holds a copy of it.
      - env:
          HISTORY: ${{ runner.tool_cache }}/roofproof-history
          ACCEPT: ${{ inputs.accept && 'yes' || '' }}
        run: |
          [ -d "$HISTORY" ] || cp -R gpu_tests/baselines "$HISTORY"
          make gpu OUT=.roofproof/gpu HISTORY="$HISTORY" ACCEPT="$ACCEPT"
      - if: always()
        run: cat .roofproof/gpu/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-results
          path: .roofproof/gpu
          include-hidden-files: true
