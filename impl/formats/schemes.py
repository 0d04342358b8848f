"""The layouts that each quant_method's own keys describe."""

from collections.abc import Callable

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.formats import layouts
from roofproof.impl.formats.layouts import LAYOUTS, Layout, Nf4
from roofproof.spec.arguments import count, show
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config

_Group = tuple[list[str], Layout | Nf4]  # the modules that it targets, and their layout


def _group(described: Fields) -> int | None:
    if described.get("group_size") == -1:
        return None
    if (size := described.optional_size("group_size") or 128) % 16:
        raise BadInputError(f"group_size must be -1 or a multiple of 16, not {size}")
    return size


def _bits(described: Fields, key: str, usual: int | None = None) -> int:
    return count(key, usual if described.get(key) is None else described.get(key), maximum=16)


def _block(name: str, sides: object) -> tuple[int, int]:
    if not isinstance(sides, list) or len(sides) != 2:
        raise BadInputError(f"{name} must be a list of two sizes, not {show(sides)}")
    return count(name, sides[0]), count(name, sides[1])


def _fp8(described: Fields) -> Layout:
    static = described.get("activation_scheme") == "static"
    layout = Layout(8, more_bytes=4 if static else 0, fp8=True)
    if described.get("weight_block_size") is None:
        return layout
    outputs, inputs = _block("weight_block_size", described.get("weight_block_size"))
    return layout._replace(block_outputs=outputs, block_inputs=inputs)


def _bitsandbytes(described: Fields) -> Layout | Nf4:
    if described.optional_flag("load_in_8bit"):
        return Layout(8, 1)
    return Nf4(double=described.optional_flag("bnb_4bit_use_double_quant"))


def _compressed_tensors(described: Fields) -> list[_Group]:
    listed = as_object("config_groups", described.get("config_groups")).values()
    groups = [as_object("each of config_groups", group) for group in listed]
    if described.get("sparsity_config") or not all(group.get("weights") for group in groups):
        raise NotCoveredError("only dense config groups with weights are covered; give quant")
    for targets in (group.get("targets") for group in groups):
        if not isinstance(targets, list) or not all(isinstance(each, str) for each in targets):
            raise BadInputError(f"a config group's targets must list names, not {show(targets)}")
        for name in (each for each in targets if each[:1].isupper() and each != "Linear"):
            raise NotCoveredError(f"a config group that targets {name} is not covered; give quant")
    return [(group["targets"], _group_layout(group)) for group in groups]


def _group_layout(group: Config) -> Layout:
    weights = Fields(as_object("weights", group["weights"]), {"symmetric": True})
    bits, size = _bits(weights, "num_bits"), weights.optional_size("group_size", minimum=-1)
    size = size if size and size > 0 else None
    if weights.get("type") == "float" and bits == 4:
        return Layout(4, 1, size or 16, scale_bits=8, more_bytes=0 if size == 32 else 8)
    strategy = weights.get("strategy") or ("group" if size else "tensor")
    if strategy not in ("tensor", "channel", "group", "block"):
        raise NotCoveredError(f"the quantization strategy {show(strategy)} is not covered")
    block = {"tensor": (None, None), "channel": (1, None), "group": (1, size)}.get(strategy)
    return Layout(
        bits,
        *(block or _block("block_structure", weights.get("block_structure"))),
        scale_bits=16,
        zero_bits=0 if weights.flag("symmetric") else bits,
        bytes_per_input=4 if weights.get("actorder") in ("group", True) else 0,
        fp8=weights.get("type") == "float",
    )


def _modelopt(described: Fields) -> list[_Group]:
    targets = {str(described.get("quant_algo")): ["Linear"]}
    if described.get("quant_algo") == "MIXED_PRECISION":
        targets = {}
        for name, own in as_object("quantized_layers", described.get("quantized_layers")).items():
            algorithm = as_object("each of quantized_layers", own).get("quant_algo")
            targets.setdefault(str(algorithm), []).append(name)
    for algorithm in targets.keys() - _MODELOPT.keys():
        raise NotCoveredError(f"quant_algo {show(algorithm)} is not covered")
    return [(names, _MODELOPT[algorithm]) for algorithm, names in targets.items()]


_MODELOPT = {
    "FP8": LAYOUTS["fp8"],
    "FP8_PB_WO": LAYOUTS["fp8-block"],
    "FP8_PER_CHANNEL_PER_TOKEN": Layout(8, 1, fp8=True),
    "NVFP4": LAYOUTS["nvfp4"],
    "W4A16_NVFP4": LAYOUTS["nvfp4"],
}
GROUP_READERS = {"compressed-tensors": _compressed_tensors, "modelopt": _modelopt}
READERS: dict[str, Callable[[Fields], Layout | Nf4]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda _: Layout(8, 1, fp8=True),
    "awq": lambda d: layouts.awq(_bits(d, "bits", 4), _group(d), d.get("zero_point") is not False),
    "gptq": lambda d: layouts.gptq(_bits(d, "bits"), _group(d)),
    "bitsandbytes": _bitsandbytes,
    "mxfp4": lambda _: LAYOUTS["mxfp4"],
}
