"""The report of `cost`: one object for `--json`, and the document that is made from it."""

import os
from typing import TYPE_CHECKING, Any

from roofproof.document import Document, Lines, Notes, Table
from roofproof.spec.cards import find_card
from roofproof.tracking.counting.estimate import estimate
from roofproof.tracking.counting.gate import Findings
from roofproof.tracking.counting.roofline import roofline
from roofproof.tracking.counting.work import Figures, launches_of

if TYPE_CHECKING:
    from roofproof.tracking.counting.run import Costs

_NOT_TIMES = "Counts are not times: a kernel that does less can still be slower on a GPU."
_TOLERATED = "A tolerated count is not estimated to cost much time. With --strict it fails."
_TITLE = "As launched on the {}. In brackets, each figure over its floor"
_HEADER = [
    "shape",
    "launches",
    "programs",
    "busy SMs",
    "MB",
    "lines, MB",
    "GFLOP",
    "regs",
    "spilled B",
    "smem KiB",
]
_ROOFLINE_TITLE = "The least time for that work, from a cold cache"
_ROOFLINE_HEADER = ["shape", "roofline, us", "bound by"]


def report_of(costs: "Costs", findings: Findings, gpu: str, *, accept: bool) -> dict[str, Any]:
    notes = [f"{name} was skipped: {why}." for name, why in costs.skips.items()]
    notes += [*costs.notes, *findings.notes]
    if findings.tolerated:
        notes.append(_TOLERATED)
    if findings.need_accepting and accept:
        notes.append("Accepted.")
    elif findings.need_accepting:
        notes.append("To make this run the baseline even so, add --accept.")
    return {
        "green": not costs.failures and (accept or not findings.need_accepting),
        "gpu": gpu,
        "shapes": [{**shape, **_times(shape, gpu)} for shape in costs.shapes],
        "failures": [{"name": name, "reason": why} for name, why in costs.failures.items()],
        **vars(findings),
        "notes": [*notes, _NOT_TIMES],
    }


def _times(shape: Figures, gpu: str) -> dict[str, Any]:
    launches = launches_of(shape)
    least, rough = roofline(launches, find_card(gpu)), estimate(launches, gpu)
    return {
        "roofline_seconds": least.seconds,
        "bound": least.bound,
        "estimated_seconds": rough.seconds,
        "estimated_gpu_seconds": rough.gpu_seconds,
    }


def as_document(report: dict[str, Any]) -> Document:
    rows = [_row(shape) for shape in report["shapes"]]
    rooflines = [
        [shape["name"], f"{shape['roofline_seconds'] * 1e6:,.2f}", shape["bound"]]
        for shape in report["shapes"]
    ]
    return Document(
        f"roofproof cost: {'passed' if report['green'] else 'failed'}",
        [
            Table(_TITLE.format(report["gpu"].upper()), _HEADER, rows),
            Table(_ROOFLINE_TITLE, _ROOFLINE_HEADER, rooflines),
            Lines(_findings(report)),
            Notes(report["notes"]),
        ],
    )


def _row(shape: Figures) -> list[str]:
    def beside_its_floor(figure: str, floor: str, unit: float) -> str:
        ratio = f" ({shape[figure] / shape[floor]:.2f})" if shape[floor] else ""
        return f"{shape[figure] / unit:,.3f}{ratio}"

    return [
        shape["name"],
        f"{shape['launches']:,}",
        f"{shape['programs']:,}",
        f"{shape['busy_multiprocessors']:,}",
        beside_its_floor("bytes", "floor_bytes", 1e6),
        beside_its_floor("cache_line_bytes", "floor_bytes", 1e6),
        beside_its_floor("flops", "floor_flops", 1e9),
        f"{shape['registers']:,}",
        f"{shape['spill_bytes']:,}",
        f"{shape['shared_bytes'] / 1024:.1f}",
    ]


def _findings(report: dict[str, Any]) -> list[str]:
    lines = [f"FAILED {each['name']}: {each['reason']}" for each in report["failures"]]
    lines += [f"UNCOMPARED {each['name']}: {each['reason']}" for each in report["uncompared"]]
    launched = {shape["name"]: shape["launched"] for shape in report["shapes"]}
    words = {"regressions": "REGRESSED", "tolerated": "TOLERATED", "improvements": "IMPROVED"}
    for key, word in words.items():
        for each in report[key]:
            lines.append(f"{word} {each['name']}: {_moved(each)}")
            lines += [_grown(line) for line in each.get("lines", [])]
            if each["figure"] == "launches":
                lines.append(f"  it launches {', '.join(launched[each['name']])}")
    return lines


def _moved(change: dict[str, Any]) -> str:
    figure, before, after = change["figure"], change["before"], change["after"]
    share = f" ({after / before - 1:+.1%})" if before else ""
    if figure.endswith("_seconds"):
        what = "estimated time on the GPU" if "gpu" in figure else "estimated time"
        return f"the {what} went from {before * 1e6:,.1f} to {after * 1e6:,.1f} us{share}"
    return f"{figure} went from {before:,} to {after:,}{share}"


def _grown(line: dict[str, Any]) -> str:
    nearby = os.path.relpath(line["file"])
    file = line["file"] if nearby.startswith(os.pardir) else nearby
    return f"  {file}:{line['line']}: {line['after'] - line['before']:+,}: {line['text']}"
