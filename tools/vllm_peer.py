"""Copies vLLM's attention kernel to a small folder, for a GPU machine that has no vLLM.

python -m tools.vllm_peer .roofproof/peers

With that folder on PYTHONPATH, `roofproof bench` times the kernel as its peer `vllm`.
"""

import shutil
from pathlib import Path

import click

from tools.releases import ROOT, VLLM, sources

_KERNELS = "vllm/v1/attention/ops"
_FILES = ("triton_unified_attention.py", "triton_attention_helpers.py")
_PACKAGE = "import engine_kernels\n\nengine_kernels.stub_the_engines()\n"


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    if (folder / "vllm").exists():
        raise click.UsageError(f"{folder} already has a vllm")
    (folder / _KERNELS).mkdir(parents=True)
    for name in _FILES:
        shutil.copy(sources(VLLM) / _KERNELS / name, folder / _KERNELS)
    shutil.copy(ROOT / "examples/engine_kernels.py", folder)
    (folder / "vllm/__init__.py").write_text(_PACKAGE, encoding="utf-8")


if __name__ == "__main__":
    main()
