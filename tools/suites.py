"""Measures `roofproof sanitize` on other projects' tests, beside ttsem, for the manual.

    python -m tools.suites --ttsem ttsem-env/bin/python liger=FOLDER fla=FOLDER conch=FOLDER \\
        race_bench=FOLDER tritonbench=FOLDER

It fetches nothing. The figures in docs/scores.md are for these revisions:

    liger        Liger-Kernel's source archive of 0.8.7
    fla          flash-linear-attention at bc3b101d, which is 0.5.2; it also needs einops
    conch        stackav-oss/conch at e2c5ecf
    race_bench   triton-viz's branch race-detector-z3-demo, for its tritonracebench.py
    tritonbench  thunlp/TritonBench at 603e28a; a file counts if it has an out-of-bounds finding

roofproof ran on torch 2.13 and Triton 3.7.1, and ttsem on the torch 2.14 and Triton 3.8 that it
asks for. Tests that skip themselves or launch no kernel are not counted.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from tools import measured
from tools.releases import ROOT

_WHOLE_MODELS = (
    "auto_model llama4 model_output_compat monkey_patch muse_glimmer trainer_integration "
    "transformers utils"
)
SUITES = {
    "liger": [
        "test/ops",
        "test/transformers",
        *(f"--ignore=test/transformers/test_{name}.py" for name in _WHOLE_MODELS.split()),
    ],
    "fla": ["tests/modules", "tests/ops"],
    "conch": ["tests"],
}
# Those of TritonBench's report "Memory corruption bugs in Triton kernels".
FAULTY_FILES = (
    "apply_penalty attention_fwd_triton1 chunk_bwd_dqkg chunk_delta_fwd chunk_gated_attention "
    "chunk_gla_fwd chunk_gla_simple chunk_linear_attn chunk_retention_ops decay_cumsum "
    "fused_recurrent_delta fused_recurrent_hgrn fused_recurrent_retention fused_rotary_embedding "
    "layer_norm_triton matmul_triton2 nested_loops_processing parallel_attention "
    "parallel_retention_attention quantize_kv_copy rotary_emb_nopad softmax_reducev "
    "token_attn_mistral token_attn_reduceV"
)
TARGET_SECONDS = 10
PEERS_SHARE = 4  # it runs every fourth test
PEERS_MOST_SECONDS = 20
_PYTEST = [
    "pytest",
    "-q",
    "--tb=line",
    "--import-mode=importlib",
    "--continue-on-collection-errors",
    "--override-ini=log_cli=false",
    "-pno:cacheprovider",
    "-psmallest_case",
]

Figures = dict[str, Any]


class Runner:
    """Runs both sanitizers in one project's folder. Their output is kept in `out`."""

    def __init__(self, name: str, folder: Path, out: Path, peers_python: str | None) -> None:
        self.name, self.folder, self.out, self.peers_python = name, folder, out, peers_python

    def _run(self, command: Sequence[str], log: str) -> str:
        paths = [str(self.out), str(self.folder), os.environ.get("PYTHONPATH")]
        variables = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
        with (self.out / f"{self.name}-{log}.log").open("a") as errors:
            return subprocess.run(
                command,
                cwd=self.folder,
                env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                check=False,
            ).stdout

    def ours(self, arguments: Sequence[str]) -> Figures:
        text = self._run(
            [sys.executable, "-m", "roofproof", "sanitize", "--json", *arguments], "ours"
        )
        (self.out / f"{self.name}.json").write_text(text)
        return dict(json.loads(text))

    def peers(self, arguments: Sequence[str]) -> str:
        return self._run([str(self.peers_python), "-m", "ttsem.sanitize", *arguments], "ttsem")

    def peers_tests(self, arguments: Sequence[str], names: Sequence[str]) -> Figures:
        """The outcome and CPU seconds of each."""
        only, times = self.out / f"{self.name}.only", self.out / f"{self.name}-ttsem.times"
        only.write_text("\n".join(names))
        limits = [f"--only={only}", f"--times={times}", f"--most-seconds={PEERS_MOST_SECONDS}"]
        self.peers([*_PYTEST, *limits, *arguments])
        return _read_times(times)


def _read_times(file: Path) -> Figures:
    lines = file.read_text().splitlines() if file.exists() else []
    return {name: (outcome, seconds) for name, outcome, seconds in map(json.loads, lines)}


def suite(runner: Runner) -> Figures:
    times = runner.out / f"{runner.name}-ours.times"
    result = runner.ours([*_PYTEST, f"--times={times}", *SUITES[runner.name]])
    # The others skip themselves, or test only Python or torch.
    tests = [
        test
        for test in result["tests"]
        if test["status"] != "skipped" and (test["launches"] or test["status"] == "not run")
    ]
    seconds = [test["cpu_seconds"] for test in tests]
    figures = {
        "tests": len(tests),
        "others": Counter(test["status"] for test in result["tests"] if test not in tests),
        "statuses": Counter(test["status"] for test in tests),
        "kernels": len(result["kernels"]),
        "findings": len(result["findings"]),
        "notes": Counter(note["kind"] for note in result["notes"]),
        "mean_seconds": round(statistics.mean(seconds), 2),
        "most_seconds": round(max(seconds), 1),
        "over_target": sum(each > TARGET_SECONDS for each in seconds),
    }
    if runner.peers_python:
        status = {test["name"]: test["status"] for test in tests[::PEERS_SHARE]}
        theirs, ours = runner.peers_tests(SUITES[runner.name], list(status)), _read_times(times)
        both = [name for name in theirs if theirs[name][0] == status[name] == "passed"]
        figures["ttsem"] = {
            "tests": len(status),
            "passed": sum(outcome == "passed" for outcome, _ in theirs.values()),
            "too_long": sum(outcome == "too long" for outcome, _ in theirs.values()),
            "both_passed": len(both),
            "its_seconds": round(sum(theirs[name][1] for name in both), 1),
            "our_seconds": round(sum(ours[name][1] for name in both), 1),
            "ours_quicker": sum(ours[name][1] < theirs[name][1] for name in both),
        }
    return figures


def race_bench(runner: Runner) -> Figures:
    shutil.copy(ROOT / "tools/race_bench.py", runner.out)
    arguments = [f"--rootdir={runner.out}", str(runner.out / "race_bench.py")]
    result = runner.ours(["pytest", "-q", *arguments])
    names = [test["name"] for test in result["tests"]]

    def scored(reported: set[str]) -> dict[str, int]:
        return {
            "races": sum("[race:" in name for name in reported),
            "race_free": sum("[race-free:" in name for name in reported),
        }

    def with_a(kind: str) -> set[str]:
        reports = [*result["findings"], *result["notes"]]
        return {test for each in reports if each["kind"] == kind for test in each["tests"]}

    found = {test for finding in result["findings"] for test in finding["tests"]}
    figures = {
        "launches": scored(set(names)),
        "findings": scored(found),
        "only_equal_stores": scored(with_a("equal stores") - found),
        "only_missing_barriers": scored(with_a("missing barrier") - found),
    }
    if runner.peers_python:
        theirs = runner.peers_tests(arguments, names)
        figures["ttsem"] = scored({name for name in theirs if theirs[name][0] == "KernelFault"})
    return figures


def tritonbench(runner: Runner) -> Figures:
    scripts = [f"data/TritonBench_G_v1/{name}.py" for name in FAULTY_FILES.split()]
    kinds = [[each["kind"] for each in runner.ours([script])["findings"]] for script in scripts]
    figures = {
        "files": len(scripts),
        "caught": sum(any(kind.startswith("out-of-bounds") for kind in each) for each in kinds),
    }
    if runner.peers_python:
        verdicts = [runner.peers([script]).splitlines() for script in scripts]
        figures["ttsem"] = sum(any(line.startswith("oob_") for line in each) for each in verdicts)
    return figures


PARTS: dict[str, Callable[[Runner], Figures]] = {
    **dict.fromkeys(SUITES, suite),
    "race_bench": race_bench,
    "tritonbench": tritonbench,
}


@click.command()
@click.argument("parts", nargs=-1, required=True, metavar="PART=FOLDER...")
@click.option("--ttsem", metavar="PYTHON", help="The Python of an environment that has ttsem.")
def main(parts: tuple[str, ...], ttsem: str | None) -> None:
    """PART is liger, fla, conch, race_bench or tritonbench."""
    folders = {name: Path(folder) for name, _, folder in (part.partition("=") for part in parts)}
    for name, folder in folders.items():
        if name not in PARTS or not folder.is_dir():
            raise click.UsageError(f"{name}={folder} is not a part and its folder")
    out = Path(tempfile.mkdtemp(prefix="suites-"))
    print(f"Each run's output is in {out}", flush=True)
    shutil.copy(ROOT / "tools/smallest_case.py", out)

    def measure(name: str) -> Figures:
        return PARTS[name](Runner(name, folders[name].resolve(), out, ttsem))

    with ThreadPoolExecutor(2) as pool:
        for name, figures in zip(folders, pool.map(measure, folders), strict=True):
            print(name, json.dumps(figures), flush=True)
            measured.save(f"sanitize_{name}", **figures)


if __name__ == "__main__":
    main()
