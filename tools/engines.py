"""`make engines`: judges the engines' current kernels, and runs the reproducer of each finding."""

import subprocess
import sys
import tempfile
from pathlib import Path

import click

from tools.releases import CONCH, FLA, FLAGGEMS, LIGER, LMDEPLOY, ROOT, SGLANG, VLLM, environment

RELEASES = {
    "vllm": VLLM,
    "sglang": SGLANG,
    "lmdeploy": LMDEPLOY,
    "flaggems": FLAGGEMS,
    "fla": FLA,
    "conch": CONCH,
}
KERNELS = {  # each one's release, and its file in examples/known
    "vllm_attention.py:unified": (VLLM, "vllm_unified"),
    "vllm_attention.py:unified_fp8_queries": (VLLM, "vllm_unified"),
    "vllm_attention.py:unified_batch_invariant": (VLLM, "vllm_unified"),
    "vllm_attention.py:decode": (VLLM, "vllm_decode"),
    "vllm_chunked_attention.py:attend": (VLLM, "vllm_chunked"),
    "sglang_attention.py:decode": (SGLANG, "sglang"),
    "sglang_attention.py:extend": (SGLANG, "sglang"),
    "lmdeploy_attention.py:decode": (LMDEPLOY, "lmdeploy"),
    "flaggems_attention.py:varlen": (FLAGGEMS, "flaggems_varlen"),
    "flaggems_attention.py:varlen_with_lse": (FLAGGEMS, "flaggems_lse"),
    "flaggems_attention.py:latent": (FLAGGEMS, "flaggems_latent"),
}
OPERATORS = {  # each one's release. None has a known failure
    "liger_operators.py:rms_norm": LIGER,
    "liger_operators.py:cross_entropy": LIGER,
    "vllm_operators.py:write_cache": VLLM,
    "vllm_operators.py:fused_moe": VLLM,
    "fla_operators.py:simple_gla": "fla-core==0.6.2",
}


def check_arguments(kernel: str) -> list[str]:
    if kernel in OPERATORS:
        return ["check", "--op", f"{ROOT}/examples/{kernel}"]
    known = ROOT / f"examples/known/{KERNELS[kernel][1]}.toml"
    return ["check", "--attention", f"{ROOT}/examples/{kernel}", "--known-failures", str(known)]


def has_only_known_failures(kernel: str, seed: str) -> bool:
    command = [sys.executable, "-m", "roofproof", *check_arguments(kernel), "--strict"]
    with tempfile.TemporaryDirectory() as folder:
        variables = environment(OPERATORS.get(kernel) or KERNELS[kernel][0])
        return not subprocess.call([*command, "--seed", seed], cwd=folder, env=variables)


def reproduces(script: Path) -> bool:
    """In Triton's own interpreter, so that none of roofproof's patches can be the cause."""
    release = RELEASES[script.name.partition("_")[0]]
    variables = environment(release) | {"TRITON_INTERPRET": "1"}
    command = [sys.executable, "-W", "ignore", "-m", "engine_kernels", str(script)]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    *_, last = "it passes", *run.stderr.splitlines()
    print(f"{script.name}: {last}", flush=True)
    raised_in = run.stderr.rpartition("  File ")[2]
    return last.startswith("AssertionError") and script.name in raised_in


@click.command()
@click.argument("kernels", nargs=-1, type=click.Choice([*KERNELS, *OPERATORS]))
@click.option("--seed", default="0", metavar="N|random")
def main(kernels: tuple[str, ...], seed: str) -> None:
    """With KERNELS, only those are judged, and no reproducer is run."""
    scripts = [] if kernels else sorted(ROOT.glob("examples/reproducers/*.py"))
    wrong = [each.name for each in scripts if not reproduces(each)]
    chosen = kernels or [*KERNELS, *OPERATORS]
    wrong += [each for each in chosen if not has_only_known_failures(each, seed)]
    sys.exit(f"Not as the manual says: {', '.join(wrong)}" if wrong else 0)


if __name__ == "__main__":
    main()
