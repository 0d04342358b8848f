"""What passes between the command and the processes that it starts."""

import dataclasses
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from roofproof.sanitizer.findings import Finding

_VARIABLE = "ROOFPROOF_SANITIZE"
OUTSIDE_ANY_TEST = "(outside any test)"

Status = Literal["passed", "failed", "xfailed", "skipped", "sampled", "not run", "unfinished"]


@dataclasses.dataclass(frozen=True)
class RunSettings:
    gpu: str
    budget: float
    folder: str  # for the records

    def as_environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(dataclasses.asdict(self))}

    @classmethod
    def from_environment(cls) -> "RunSettings":
        return cls(**json.loads(os.environ[_VARIABLE]))

    @property
    def refusal(self) -> Path:
        """A process that cannot start the sanitizer says why in this file."""
        return Path(self.folder, "refusal.txt")


@dataclasses.dataclass
class Record:
    """One test, or one script."""

    name: str
    status: Status = "unfinished"
    reason: str = ""
    cpu_seconds: float = 0.0
    launches: dict[str, int] = dataclasses.field(default_factory=dict)  # by kernel
    sampled_launches: dict[str, int] = dataclasses.field(default_factory=dict)
    findings: list[Finding] = dataclasses.field(default_factory=list)

    @property
    def is_a_test(self) -> bool:
        return self.name != OUTSIDE_ANY_TEST


def append_record(folder: str, key: str, record: Record) -> None:
    """It replaces any earlier one with this key. Each process has a file of its own."""
    fields = vars(record) | {"findings": [vars(each) for each in record.findings]}
    with Path(folder, f"{os.getpid()}.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps([key, fields]), file=file)


def read_records(folder: str) -> list[Record]:
    """By name, so that the order does not depend on the workers."""
    records: dict[str, Record] = {}
    for path in sorted(Path(folder).glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            # The last line is cut short if its process was killed.
            latest = dict(json.loads(line) for line in lines if line.endswith("\n"))
        for key, fields in latest.items():
            record = _record_from(fields)
            records[key] = _merged(records[key], record) if key in records else record
    return sorted(records.values(), key=lambda record: record.name)


def _merged(first: Record, second: Record) -> Record:
    """A process that a test forks goes on with a copy of its record, and never finishes it."""
    return dataclasses.replace(
        second if first.status == "unfinished" else first,
        launches=dict(Counter(first.launches) | Counter(second.launches)),
        sampled_launches=dict(Counter(first.sampled_launches) | Counter(second.sampled_launches)),
        findings=list(dict.fromkeys(first.findings + second.findings)),
    )


def _record_from(fields: dict[str, Any]) -> Record:
    record = Record(**fields)
    record.findings = [
        Finding(**each | {"program": tuple(each["program"])}) for each in fields["findings"]
    ]
    return record
