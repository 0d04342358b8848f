from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.kernel_options import kernel_options, kernel_ref, named_kernel
from roofproof.commands.options import file_option, json_option, percentage
from roofproof.commands.output import print_document, print_json
from roofproof.commands.outputs import is_the_same_file
from roofproof.document import Document, Lines, Notes, Table, as_markdown
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.spec.errors import BadInputError
from roofproof.spec.writing import write_file
from roofproof.tracking.counting.baseline import (
    Baseline,
    Change,
    as_text,
    changes,
    read_baseline,
    triton_version,
)

if TYPE_CHECKING:
    from roofproof.tracking.counting.run import Costs

_NOT_TIMES = "Counts are not times: a kernel that does less can still be slower on a GPU."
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


@click.command("cost", epilog="Example: roofproof cost --kernel mine.py:step --compare cost.json")
@kernel_options
@click.option("--gpu", metavar="NAME", default=DEFAULT_GPU, help="The GPU to simulate [h200].")
@file_option("--save", help="Write the counts, to be committed.")
@click.option("--compare", metavar="FILE", help="Exit 1 if a count is worse than in that file.")
@click.option("--threshold", type=percentage, default="1%", help="Growth allowed [1%].")
@file_option("--summary", help="Write a Markdown summary.")
@json_option
def command(**options: Any) -> int:
    """Count a Triton kernel's launches, bytes, FLOPs and registers, with no GPU."""
    baseline = None if options["compare"] is None else read_baseline(options["compare"])
    gpu = options["gpu"] = find_gpu(options["gpu"]).name
    if baseline and baseline.gpu != gpu:
        raise BadInputError(
            f"{options['compare']} was counted with --gpu {baseline.gpu}, and this run has {gpu}"
        )
    costs = _counted(options, baseline)
    report: dict[str, Any] = {
        "gpu": gpu,
        "shapes": costs.shapes,
        "regressions": [],
        "improvements": [],
        "failures": [{"name": name, "reason": why} for name, why in costs.failures.items()],
        "notes": [f"{name} was skipped: {why}." for name, why in costs.skips.items()] + costs.notes,
    }
    if baseline and not costs.failures:
        _compare(report, costs, baseline, options)
    is_green = not (report["failures"] or report["regressions"])
    if options["save"]:
        report["notes"].append(_save(report, options["save"], options["compare"]))
    report["notes"].append(_NOT_TIMES)
    document = Document(
        f"roofproof cost: {'passed' if is_green else 'failed'}",
        [
            Table(_TITLE.format(gpu.upper()), _HEADER, [_row(shape) for shape in report["shapes"]]),
            Lines(_findings(report)),
            Notes(report["notes"]),
        ],
    )
    if options["summary"]:
        write_file(options["summary"], as_markdown(document))
    if options["as_json"]:
        print_json(report)
    else:
        print_document(document)
    return 0 if is_green else 1


def _counted(options: dict[str, Any], baseline: Baseline | None) -> "Costs":
    import importlib.util

    from roofproof.compat.versions import compatibility_warnings
    from roofproof.tracking.counting.run import count_shapes
    from roofproof.tracking.loading import contract_of

    kind, reference = named_kernel(options)
    if importlib.util.find_spec("triton") is None:
        raise BadInputError("cost needs Triton, which is for Linux only")
    kernel = kernel_ref(kind, reference, "cpu", options["timeout"], options["gpu"])
    if options["shapes"] is None:
        shapes = contract_of(kernel).shapes_to_count()
    else:
        shapes = contract_of(kernel).read_shapes(options["shapes"])
    if baseline and not any(shape.name in baseline.shapes for shape in shapes):
        raise BadInputError(
            f"{options['compare']} has no shape in common with this run; give the --shapes that it "
            "was saved with"
        )
    costs = count_shapes(kernel, shapes, lambda name: click.echo(f"counted {name}", err=True))
    if not (costs.shapes or costs.failures):
        raise BadInputError(
            f"{kernel.name} covers none of the shapes ({next(iter(costs.skips.values()))}); "
            "give others with --shapes"
        )
    costs.notes.extend(compatibility_warnings())
    return costs


def _compare(
    report: dict[str, Any], costs: "Costs", baseline: Baseline, options: dict[str, Any]
) -> None:
    for change in changes(baseline, costs.shapes, options["threshold"]):
        report["regressions" if change.is_worse else "improvements"].append(change._asdict())
    saved_as = {shape["name"]: baseline.name_of(shape) for shape in costs.shapes}
    file = options["compare"]
    report["failures"] += [
        {"name": name, "reason": f"{file} has its counts, and now {why}"}
        for name, why in costs.skips.items()
        if name in baseline.shapes
    ]
    if new := [name for name, old in saved_as.items() if old is None]:
        report["notes"].append(f"Not compared, as {file} lacks them: {', '.join(new)}.")
    if absent := sorted({*baseline.shapes} - {*saved_as.values(), *costs.skips}):
        report["notes"].append(f"Not compared, as this run lacks them: {', '.join(absent)}.")
    if baseline.triton != triton_version():
        report["notes"].append(
            f"{file} was saved with Triton {baseline.triton}, and this is {triton_version()}, "
            "which may give a kernel other registers and shared memory."
        )
    report["notes"].append(f"Compared with {file}.")


def _save(report: dict[str, Any], file: str, compared: str | None) -> str:
    if report["failures"]:
        return "Not saved: it failed."
    if report["regressions"] and compared and is_the_same_file(file, compared):
        return "Not saved: it regressed. To accept that, save without --compare."
    write_file(file, as_text(report["shapes"], report["gpu"]))
    return f"Saved as {file}."


def _row(shape: dict[str, Any]) -> list[str]:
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
    launched = {shape["name"]: shape["launched"] for shape in report["shapes"]}
    for word, key in [("REGRESSED", "regressions"), ("IMPROVED", "improvements")]:
        for each in report[key]:
            name, figure, before, after = Change(**each)
            share = f" ({after / before - 1:+.1%})" if before else ""
            lines.append(f"{word} {name}: {figure} went from {before:,} to {after:,}{share}")
            if figure == "launches":
                lines.append(f"  it launches {', '.join(launched[name])}")
    return lines
