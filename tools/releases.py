"""Makes an engine's release from PyPI, such as `vllm==0.36.0`, visible to the adapters."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
VLLM, SGLANG = "vllm==0.36.0", "sglang==1.0.1"
LMDEPLOY, FLAGGEMS = "lmdeploy==0.18.0", "flag-gems==5.0.2"
LIGER, FLA, CONCH = "liger-kernel==0.8.7", "fla-core==0.5.2", "conch-triton-kernels==1.3"
_ALSO_NEEDS = {"fla-core": ["einops==0.8.2"]}
_KEPT_IN = ROOT / ".roofproof/engines"
# The wheel is only read, so it need not suit this machine.
_ANY_MACHINE = (
    "--no-deps",
    "--only-binary=:all:",
    "--ignore-requires-python",
    "--python-version=3.11",
    *(f"--platform=manylinux_2_{minor}_x86_64" for minor in (24, 28, 31, 34, 35)),
    "--platform=manylinux2014_x86_64",
    "--platform=manylinux1_x86_64",
)


def sources(release: str) -> Path:
    """A folder with the release's Python and YAML files. Nothing of it is built or installed."""
    folder = _KEPT_IN / release.replace("==", "-")
    if not folder.exists():
        _KEPT_IN.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_KEPT_IN) as scratch:
            download = [sys.executable, "-m", "pip", "download", "-qq", "--dest", scratch]
            subprocess.run([*download, *_ANY_MACHINE, release], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                files = [name for name in wheel.namelist() if name.endswith((".py", ".yaml"))]
                wheel.extractall(Path(scratch, "files"), files)
            Path(scratch, "files").rename(folder)
    return folder


def environment(release: str) -> dict[str, str]:
    releases = [release, *_ALSO_NEEDS.get(release.partition("==")[0], [])]
    path = [*map(sources, releases), ROOT / "examples", os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(each) for each in path if each)}
