"""Keeps the import paths of earlier releases working. Paths here leave out `roofproof.`.

When you move a module or rename something in it, add a line. roofproof itself uses the new paths.
"""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

MODULES = {
    "checking": "properties.harness",
    "checking.progress": "commands.progress",
    "checking.references": "subjects",
    "checking.report": "properties.harness.report",
    "checking.request": "request",
    **{
        f"golden.test_{name}": f"golden.conventions.test_{name}"
        for name in ("advice", "answers", "layouts", "refusals", "worked")
    },
    **{
        f"golden.test_{name}": f"golden.{name}.test_{name}"
        for name in ("course", "published", "recorded")
    },
    "exploring.claims": "properties.harness.claims",
    "golden.test_attention": "golden.attention.test_vectors",
    **{
        f"gpu_tests.{name}": f"gpu_tests.support.{name}"
        for name in ("cases", "machine", "peers", "runs", "storage", "timing")
    },
    **{
        f"gpu_tests.{name}": f"gpu_tests.tools.{name}"
        for name in ("collectives", "everything", "sweep")
    },
    **{
        f"impl.{name}": f"impl.formulas.{name}"
        for name in ("adapters", "cache", "context", "latency", "roofline", "weights")
    },
    **{f"impl.{name}": f"impl.model.{name}" for name in ("feed_forward", "mixers", "tensors")},
    "impl.course.shape": "impl.course.model",
    "impl.engine": "impl.serving.vllm_profile",
    "impl.exclusions": "impl.formats.exclusions",
    "impl.fields": "impl.families.fields",
    "impl.layouts": "impl.formats.layouts",
    "impl.placement": "impl.formats.served",
    "impl.targets": "impl.formulas.adapters",
    "impl.timeline": "impl.course.timeline",
    "impl.training.step": "impl.training.dry_run",
    "properties.harness.runner": "properties.harness.verdict",
    "properties.loads": "properties.calculator.serving",
    "properties.steps": "properties.fused_step.steps",
    **{
        f"properties.test_{name}": f"properties.calculator.test_{name}"
        for name in (
            "cache",
            "context",
            "latency",
            "serving",
            "serving_options",
            "training",
            "training_peak",
            "weights",
        )
    },
    **{
        f"properties.test_kernel_{name}": f"properties.fused_step.test_{name}"
        for name in ("calls", "memory", "values")
    },
    "properties.test_references": "properties.fused_step.test_reference",
    **{
        f"properties.attention.{name}": f"properties.fused_step.{name}"
        for name in ("steps", "test_calls", "test_memory", "test_reference", "test_values")
    },
    "spec.attention.generator": "properties.strategies.generator",
    "spec.attention.interpreter": "compat.triton_interpreter",
}
# By the module that had it: each name that was renamed, or went elsewhere than its module did.
NAMES = {
    "checking.references": {"resolve": "properties.harness.references:resolve"},
    "plugin": {"conclude": "pytest_run:conclude"},
    "properties.harness.isolation": {"run_all": "properties.harness.scheduling:run_all"},
    "properties.harness.loading": {
        name: f"properties.harness.references:{name}"
        for name in ("is_imported", "reference_to", "resolve")
    },
    "golden.published.estimates": {
        name: f"golden.published.rows:{name}" for name in ("FILE", "MODELS", "PUBLISHED")
    },
    "properties.oracles.models": {
        name: f"properties.oracles.weights:{name}"
        for name in (
            "active_parameters",
            "module_names",
            "parameters",
            "parameters_by_split",
            "table_parameters",
        )
    },
    "gpu_tests.storage": {"Storage": "gpu_tests.support.storage:SavedRuns"},
    "impl.course.shape": {
        "Shape": "impl.course.model:DenseModel",
        "read_shape": "impl.course.model:read_dense_model",
    },
    "impl.formats": {
        "WeightFormat": "impl.formats.reading:WeightFormat",
        "weight_format": "impl.formats.reading:weight_format",
    },
    "impl.training.ledger": {
        "Peak": "impl.training.ledger:HighWater",
        "Storage": "impl.training.ledger:Allocation",
    },
    "impl.training.state": {"State": "impl.training.state:HeldBytes"},
    "impl.training.step": {"Step": "impl.training.dry_run:DryRun"},
    "properties.harness.calculator": {
        "Calculator": "properties.harness.calculator:CalculatorSubject",
        "FUNCTIONS": "spec.schema:QUESTIONS",
    },
    "properties.harness.declaration": {
        "NotAskedError": "properties.harness.errors:NotApplicableError",
        "require": "properties.harness.errors:require",
    },
    "properties.harness.kernel": {
        "Kernel": "properties.harness.kernel:KernelSubject",
        "PagedKernel": "properties.harness.kernel:PagedKernelSubject",
        "prepare_device": "compat.devices:prepare_device",
    },
    "properties.harness.settings": {
        "Outcome": "properties.harness.outcome:Outcome",
        "Status": "properties.harness.outcome:Status",
        "STATUSES": "properties.harness.outcome:STATUSES",
    },
    "properties.oracles.peaks": {
        "Peak": "properties.oracles.peaks:StepPeak",
        "State": "properties.oracles.peaks:StepState",
    },
    "properties.loads": {"ONE_CHAT": "properties.calculator.serving:ONE_SEQUENCE"},
    "properties.strategies.configs": {
        "configs_with_four_queries_a_kv_head": (
            "properties.strategies.shapes:configs_with_four_queries_per_kv_head"
        ),
        "configs_with_four_queries_per_kv_head": (
            "properties.strategies.shapes:configs_with_four_queries_per_kv_head"
        ),
    },
    "properties.strategies.recipes": {"step": "properties.strategies.recipes:pinned_step"},
    "properties.strategies.workloads": {"cards": "properties.strategies.workloads:gpus"},
    "spec.attention.interpreter": {"mend_interpreter": "moved:_mend_interpreter_for_good"},
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package != "roofproof" or (old not in MODULES and old not in NAMES):
            return None
        if old in MODULES:
            is_package = any(each.startswith(f"{old}.") for each in MODULES)
            new = importlib.util.find_spec(f"roofproof.{MODULES[old]}")
            origin = new.origin if new else None  # where `pytest --pyargs` looks
            return ModuleSpec(name, _Loader(name, __file__), origin=origin, is_package=is_package)
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    """Loads a module as usual, or one that has moved as an empty one, and adds the old names."""

    def get_code(self, fullname: str) -> CodeType | None:
        if new := MODULES.get(fullname.partition(".")[2]):  # `python -m` runs this code
            run = f"__import__('runpy').run_module('roofproof.{new}', run_name='__main__')"
            return compile(f"if __name__ == '__main__': {run}", __file__, "exec")
        return super().get_code(fullname)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        old = module.__name__.partition(".")[2]
        if old in MODULES:
            members = vars(importlib.import_module(f"roofproof.{MODULES[old]}")).items()
            vars(module).update(
                (name, value)
                for name, value in members
                if not name.startswith("__") and f"{old}.{name}" not in MODULES
            )

        def find(name: str) -> Any:
            if name not in NAMES.get(old, ()):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            new, _, renamed = NAMES[old][name].partition(":")
            return getattr(importlib.import_module(f"roofproof.{new}"), renamed)

        vars(module)["__getattr__"] = find


_never_undone: list[object] = []


def _mend_interpreter_for_good() -> None:
    patches = importlib.import_module("roofproof.compat.triton_interpreter").mended_interpreter()
    patches.__enter__()
    _never_undone.append(patches)  # collecting it would undo them
