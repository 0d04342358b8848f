"""How figures and users' words are shown, in tables and in pages alike."""

from collections.abc import Mapping, Sequence


def printable(text: str) -> str:
    """Users' text stays text: a control character is shown, not obeyed."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def gb(size: float) -> str:
    return f"{size / 1e9:,.3f} GB"


def gib(size: float) -> str:
    return f"{size / 2**30:,.2f} GiB"


def label(key: str) -> str:
    return key.replace("kv_", "KV ").replace("mlp_", "MLP ").replace("_", " ")


def yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"


def short_commit(run: Mapping[str, object]) -> str:
    commit = str(run["commit"] or "unknown")
    short = commit[:10] if len(commit) > 12 else commit
    return f"{short}-dirty" if run.get("dirty") else short


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
