"""`make sanitize`: a real package is clean, and with one mask taken out, that line is named."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tools.releases import LIGER, ROOT, sources

_FILE = "liger_kernel/ops/swiglu.py"
_MASKED, _UNMASKED = "tl.store(b_ptr + col_offsets, db_row, mask=mask)", ", mask=mask"


def sanitized(package: Path) -> Any:
    command = [sys.executable, "-m", "roofproof", "sanitize", "--json", "examples/liger_calls.py"]
    variables = os.environ | {"PYTHONPATH": str(package)}
    run = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, check=False)
    if not run.stdout:
        sys.exit(run.stderr.decode())
    result = json.loads(run.stdout)
    print(f"{result['verdict']}: {len(result['kernels'])} kernels, {result['tests'][0]['status']}")
    return result


def main() -> None:
    result = sanitized(sources(LIGER))
    if (result["verdict"], result["tests"][0]["status"]) != ("CLEAN", "passed"):
        sys.exit(f"{LIGER} is not clean: {result}")
    with tempfile.TemporaryDirectory() as folder:
        file = shutil.copytree(sources(LIGER), Path(folder, "planted")) / _FILE
        before, line, after = file.read_text(encoding="utf-8").partition(_MASKED)
        file.write_text(before + line.replace(_UNMASKED, "") + after, encoding="utf-8")
        findings = sanitized(Path(folder, "planted"))["findings"]
    planted = "out-of-bounds write", str(file), before.count("\n") + 1
    if planted not in [(each["kind"], each["file"], each["line"]) for each in findings]:
        sys.exit(f"The missing mask at {planted} was not named: {findings}")


if __name__ == "__main__":
    main()
