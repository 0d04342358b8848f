"""The derived bound, on torch operators: what rounds soundly passes, and what does not fails."""

import math
import types

import pytest
import torch
from torch.nn import functional

from roofproof.contracts.operators.contract import OperatorSubject
from roofproof.contracts.operators.judging import Comparison
from roofproof.harness.errors import NotApplicableError, ViolationError
from roofproof.sanitizer.metering import Meter, MeteredHost
from roofproof.spec.operators.widening import in_float64
from tests.faults.operators import EXTREME, VALUES
from tests.faults.trying import outcomes

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


def compare(function, reference, seeds=range(5), **shapes):
    """Each of `shapes` is an argument's sizes and then its dtype."""

    def inputs():
        return {
            name: torch.randn(sizes, dtype=dtype, requires_grad=True)
            for name, (*sizes, dtype) in shapes.items()
        }

    function.supports = {"inputs": inputs, "sizes": {}, "reference": reference}
    op = OperatorSubject("subject", function)
    for seed in seeds:
        comparison = Comparison(op, {}, op.inputs({}, seed), MeteredHost(Meter(math.inf)))
        comparison.of_a_call("dense", seed)
    assert op.has_compared


def layer_norm_by_steps(x, gain):
    centred = x - x.mean(-1, keepdim=True)
    return centred * (centred.square().mean(-1, keepdim=True) + 0.01).rsqrt() * gain


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32])
@pytest.mark.parametrize("cols", [2, 3, 300])
def test_rounding_every_step_passes_even_where_a_gradient_cancels(dtype, cols):
    def fused(x, gain):
        return functional.layer_norm(x.float(), [cols], gain.float(), eps=0.01).to(x.dtype)

    compare(layer_norm_by_steps, fused, x=(9, cols, dtype), gain=(cols, dtype))


def one_after_another(dtype):
    def add_up(x):
        total = torch.zeros_like(x[0], dtype=dtype)
        for row in x.unbind():
            total = total + row.abs().to(dtype)
        return total.to(x.dtype)

    return add_up


def test_a_long_sum_may_be_in_any_order_but_not_in_16_bits():
    def plain(x):
        return x.abs().sum(0)

    compare(one_after_another(FP32), plain, seeds=[0], x=(2000, 4, FP32))
    compare(one_after_another(FP32), plain, seeds=[0], x=(600, 4, BF16))
    with pytest.raises(ViolationError, match="the output is off by"):
        compare(one_after_another(BF16), plain, seeds=[0], x=(600, 4, BF16))


def test_an_fp32_result_of_16_bit_inputs_is_held_to_fp32_unless_matrices_are_multiplied():
    with pytest.raises(ViolationError, match="the output is off by"):
        compare(lambda x: x.exp().float(), lambda x: x.float().exp(), x=(50, BF16))
    compare(lambda x: (x @ x.T).float(), lambda x: x.float() @ x.float().T, x=(20, 30, BF16))
    compare(lambda x: (x / 2).exp().square().float(), lambda x: x.exp().float(), x=(50, BF16))


def test_one_wrong_element_among_many_is_named():
    def nearly(x):
        return 2 * x + (torch.arange(len(x)) == 7777).to(x.dtype)

    with pytest.raises(ViolationError, match=r"the output has \S+ at \[7777\]"):
        compare(nearly, lambda x: 2 * x, x=(10**5, BF16))


def test_the_small_elements_of_a_sparse_gradient_still_count():
    def lacks_the_softmax(x):
        return x.float().logsumexp(-1).detach() - x[:, 0]

    with pytest.raises(ViolationError, match="the gradient of `x`"):
        compare(lacks_the_softmax, lambda x: x.float().logsumexp(-1) - x[:, 0], x=(2, 32000, BF16))


def test_angles_from_integers_stay_precise_beside_16_bit_inputs():
    def rotation(step):
        return lambda x: (x * (torch.arange(3000.0, 3064) * step).cos()).to(x.dtype)

    with pytest.raises(ViolationError, match="the output is off by"):
        compare(rotation(1.0002), rotation(1), x=(64, BF16))


def test_a_tie_may_be_broken_either_way_and_no_other():
    def first(x):
        return x.sign().argmax(-1)

    compare(lambda x: 39 - x.sign().flip(-1).argmax(-1), first, x=(8, 40, BF16))
    with pytest.raises(ViolationError, match="the output has"):
        compare(lambda x: 39 - x.flip(-1).argmin(-1), lambda x: x.argmax(-1), x=(8, 40, BF16))


def test_a_kink_that_rounding_crosses_is_allowed():
    compare(
        lambda x, y: (x * y - 0.3).relu(),
        lambda x, y: (x.float() * y - 0.3).relu().to(x.dtype),
        x=(4000, BF16),
        y=(4000, BF16),
    )


def test_fp8_is_held_to_its_codes():
    def quantized(scale):
        return lambda x: (x.detach().float() * scale).to(torch.float8_e4m3fn)

    compare(lambda x: (x.detach() * 37).to(torch.float8_e4m3fn), quantized(37), x=(500, BF16))
    with pytest.raises(ViolationError, match="the output has"):
        compare(quantized(39), quantized(37), x=(500, BF16))


def test_a_result_that_is_coarser_than_every_input_fails():
    with pytest.raises(ViolationError, match="float16, and the reference's is float32"):
        compare(lambda x: x.half(), lambda x: x * 1, x=(5, FP32))


def test_an_output_with_no_gradient_fails():
    with pytest.raises(ViolationError, match="no output of subject has one"):
        compare(lambda x: x.detach() * 2, lambda x: x * 2, x=(5, FP32))


def test_a_reference_of_nothing_but_nan_judges_nothing():
    with pytest.raises(NotApplicableError, match="not finite here"):
        compare(lambda x: x * 1, lambda x: x * torch.nan, x=(5, FP32))


def test_widening_reaches_the_types_and_tensors_that_a_reference_names():
    kept = torch.ones(3, 3, dtype=BF16)

    def reference(x):
        state = torch.zeros(3, dtype=FP32)
        state[:] = x.float() @ kept
        return state.to(BF16) + torch.ones(3), x.float().view(torch.int32)

    with in_float64(BF16):
        total, bits = reference(torch.full([3], 1 + 2.0**-40, dtype=torch.float64))
    assert total.tolist() == [4 + 3 * 2.0**-40] * 3
    assert bits.tolist() == [0x3F800000] * 3
    assert torch.get_default_dtype() == FP32


def test_a_tie_among_probabilities_that_underflow_may_follow_the_logits():
    def by_logits(x):
        return (x.detach() * 4096).topk(5).indices

    compare(by_logits, lambda x: (x.detach() * 4096).softmax(-1).topk(5).indices, x=(30, 60, FP32))


def test_a_float_argument_may_be_rounded_to_fp32():
    def op(x, decay):
        return (1 - torch.tensor(decay)) * x

    declared = {"inputs": lambda: {"x": torch.randn(9), "decay": 0.9999}, "sizes": {}}
    op.supports = declared | {"reference": lambda x, decay: (1 - decay) * x}
    (outcome,) = outcomes("op", op, laws=[VALUES])
    assert outcome.status == "passed", outcome.reason


@pytest.mark.parametrize(("share", "status"), [(1, "passed"), (0.5, "failed")])
def test_a_modules_parameters_are_inputs_too(share, status):
    def op(x, layers):
        weight = layers.first[0].weight
        return x @ (share * weight + (1 - share) * weight.detach()).T

    def inputs():
        first = torch.nn.Sequential(torch.nn.Linear(4, 3, bias=False))
        return {"x": torch.randn(2, 4), "layers": types.SimpleNamespace(first=first)}

    op.supports = {"inputs": inputs, "sizes": {}, "reference": lambda x, layers: layers.first(x)}
    (outcome,) = outcomes("op", op, laws=[VALUES])
    assert outcome.status == status
    assert share == 1 or "the gradient of `layers.first.0.weight` is off by 50%" in outcome.reason


def test_both_parts_of_a_complex_result_count():
    compare(lambda x: x * 2j, lambda x: torch.complex(0 * x, 2 * x), x=(5, FP32))
    with pytest.raises(ViolationError, match="the output is off by"):
        compare(lambda x: x * 3j, lambda x: x * 2j, x=(5, FP32))


@pytest.mark.parametrize(
    ("sigmoid", "status"),
    [(lambda x: x.sigmoid().half(), "passed"), (lambda x: x.exp() / (1 + x.exp()), "failed")],
)
def test_fp16_may_underflow_on_the_way_and_gets_the_largest_values_that_fit(sigmoid, status):
    def op(x, y):
        return (sigmoid(x.float()) * x * y).half()

    op.supports = {
        "inputs": lambda: {name: torch.randn(4000, dtype=FP16) for name in "xy"},
        "sizes": {},
        "reference": lambda x, y: functional.silu(x) * y,
    }
    (outcome,) = outcomes("op", op, laws=[EXTREME])
    assert outcome.status == status, outcome.reason
