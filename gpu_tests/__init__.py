"""The benchmarks as pytest-benchmark tests, and the built-in kernel's baselines.

    pytest gpu_tests --benchmark-save=main
    pytest gpu_tests --benchmark-compare --benchmark-compare-fail=median:5%

`roofproof bench` times the same benchmarks, in a worker, and judges them against a whole history.
"""
