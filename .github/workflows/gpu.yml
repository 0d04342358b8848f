name: gpu

# Never on a pull request: a stranger's code must not run on a self-hosted machine.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency: gpu  # timings need the GPU to themselves

jobs:
  gpu:
    runs-on: [self-hosted, linux]
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: make gpu OUT=gpu-results
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu-results
          path: gpu-results
