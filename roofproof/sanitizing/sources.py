"""Where a kernel's line is, as its author knows it."""

import filecmp
import functools
import linecache
import os
from pathlib import Path

from roofproof.sanitizer.findings import Finding


def place_of(finding: Finding) -> str:
    return f"{path_from(Path.cwd(), finding.file)}:{finding.line}"


def source_of(finding: Finding) -> str:
    return linecache.getline(finding.file, finding.line).strip()


@functools.cache
def path_from(folder: Path, file: str) -> str:
    """Relative, if it is in the folder. An installed copy of a file there counts as that file."""
    path, folder = Path(os.path.realpath(file)), folder.resolve()
    if "site-packages" in path.parts:
        in_its_package = Path(*path.parts[path.parts.index("site-packages") + 1 :])
        for parent in (folder, *filter(Path.is_dir, sorted(folder.iterdir()))):
            original = parent / in_its_package
            if os.path.isfile(original) and filecmp.cmp(original, path, shallow=False):  # noqa: PTH113 - Path's raises in a folder that cannot be read
                path = original
                break
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
