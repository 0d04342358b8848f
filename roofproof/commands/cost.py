from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.kernel_options import kernel_options, kernel_ref, named_kernel
from roofproof.commands.options import file_option, json_option, percentage, writable
from roofproof.commands.output import print_document, print_json
from roofproof.commands.outputs import is_the_same_file
from roofproof.document import as_markdown
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.spec.errors import BadInputError
from roofproof.spec.writing import write_file
from roofproof.tracking.counting import gate
from roofproof.tracking.counting.baseline import Baseline, read_baseline_of
from roofproof.tracking.counting.report import as_document, report_of
from roofproof.tracking.counting.rule import Tolerance

if TYPE_CHECKING:
    from roofproof.tracking.counting.run import Costs


@click.command("cost", epilog="Example: roofproof cost --kernel mine.py:step --compare cost.json")
@kernel_options
@click.option("--gpu", metavar="NAME", default=DEFAULT_GPU, help="The GPU to simulate [h200].")
@file_option("--save", help="Write the counts, unless that file has better ones.")
@click.option("--compare", metavar="FILE", help="Exit 1 on a regression from that file.")
@click.option("--accept", is_flag=True, help="Make this run the baseline, even if it regressed.")
@click.option("--threshold", type=percentage, default="1%", help="Growth allowed in a count [1%].")
@click.option("--strict", is_flag=True, help="Fail on any worse count, even if others are better.")
@file_option("--summary", help="Write a Markdown summary.")
@json_option
def command(**options: Any) -> int:
    """Count a Triton kernel's launches, bytes, FLOPs and registers, with no GPU."""
    if options["accept"] and options["save"] is None and options["compare"] is None:
        raise BadInputError("--accept needs --compare FILE or --save FILE")
    gpu = options["gpu"] = find_gpu(options["gpu"]).name
    baseline = None if options["compare"] is None else read_baseline_of(gpu, options["compare"])
    if options["accept"] and options["save"] is None:
        options["save"] = writable(options["compare"])
    costs = _counted(options)
    report = report_of(costs, _judged(costs, baseline, options), gpu, accept=options["accept"])
    document = as_document(report)
    if options["summary"]:
        write_file(options["summary"], as_markdown(document))
    if options["as_json"]:
        print_json(report)
    else:
        print_document(document)
    return 0 if report["green"] else 1


def _counted(options: dict[str, Any]) -> "Costs":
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
    costs = count_shapes(kernel, shapes, lambda name: click.echo(f"counted {name}", err=True))
    if not (costs.shapes or costs.failures):
        raise BadInputError(
            f"{kernel.name} covers none of the shapes ({next(iter(costs.skips.values()))}); "
            "give others with --shapes"
        )
    costs.notes.extend(compatibility_warnings())
    return costs


def _judged(costs: "Costs", baseline: Baseline | None, options: dict[str, Any]) -> gate.Findings:
    file, findings = options["save"], gate.Findings()
    if costs.failures:
        return gate.Findings(notes=["Not saved: it failed."] if file else [])
    tolerance = Tolerance.of(options["threshold"], is_strict=options["strict"])
    # Saving compares the run with the file that it replaces.
    if baseline and not (file and is_the_same_file(file, baseline.file)):
        findings.add(gate.compare(baseline, costs, tolerance))
    if file:
        findings.add(gate.save(file, costs, options["gpu"], tolerance, accept=options["accept"]))
    return findings
