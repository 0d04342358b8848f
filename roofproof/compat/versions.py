"""The library versions that roofproof was tested with. Others are allowed, with a warning."""

import functools
import importlib.metadata
import re

from roofproof.compat.patch import PATCHES

Version = tuple[int, ...]

TESTED: dict[str, tuple[Version, Version]] = {
    "torch": ((2, 11), (2, 14)),
    "triton": ((3, 6), (3, 8)),
    "transformers": ((5, 17), (5, 27)),
}


@functools.cache
def installed(library: str) -> Version:
    """The major and minor version, or () if the library is absent."""
    try:
        return tuple(map(int, re.findall(r"\d+", importlib.metadata.version(library))[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


def compatibility_warnings() -> list[str]:
    """Each untested version, and each patch that this process needed and could not apply."""
    untested = [
        f"{library} {_dotted(version)} is outside the tested range, {_dotted(oldest)} to "
        f"{_dotted(newest)}. If a law fails unexpectedly, try a tested version."
        for library, (oldest, newest) in TESTED.items()
        if (version := installed(library)) and not oldest <= version <= newest
    ]
    return untested + [
        f"The patch {each.name} does not fit this version of {each.library} ({each.failure}), "
        "so a failure may be that library's and not the subject's."
        for each in PATCHES
        if each.failure
    ]


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
