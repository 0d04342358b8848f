"""Memory from `torch.empty` is a fault where its value is used, by a kernel or by the host."""

import pytest
import torch
import triton
import triton.language as tl

from tests.sanitizing.conftest import faults
from tests.sanitizing.test_launches import doubled


@triton.jit
def use_half(scratch, out, how: tl.constexpr):
    """Only the first 8 rows of `scratch` have been written."""
    rows = tl.arange(0, 16)
    tile = tl.load(scratch + rows[:, None] * 16 + rows[None, :])
    is_written = rows[:, None] < 8
    if how == "where":
        result = tl.sum(tl.where(is_written, tile, 0.0), 0)
    elif how == "times zero":
        result = tl.sum(tile * is_written, 0)
    elif how == "rows of a product":
        result = tl.where(rows < 8, tl.sum(tl.dot(tile, tl.full([16, 16], 1, tl.float32)), 1), 0)
    elif how == "columns of a product":
        result = tl.where(rows < 8, tl.sum(tl.dot(tl.full([16, 16], 1, tl.float32), tile), 1), 0)
    elif how == "transposed":
        result = tl.where(rows < 8, tl.max(tile.T, 0), 0)
    elif how == "scan":
        result = tl.sum(tl.where(is_written, tl.cumsum(tile, 0), 0.0), 0)
    elif how == "reverse scan":
        result = tl.sum(tl.where(is_written, tl.cumsum(tile, 0, reverse=True), 0.0), 0)
    elif how == "masked comparison":
        result = tl.sum((is_written & (tile > 0)).to(tl.float32), 0)
    elif how == "histogram":
        result = tl.where(rows < 8, tl.histogram(tl.max(tile, 1).to(tl.int32), 16), 0)
    elif how == "masked histogram":
        result = tl.histogram(tl.max(tile, 1).to(tl.int32), 16, mask=rows < 8)
    elif how == "libdevice":
        result = tl.sum(tl.extra.cuda.libdevice.tanh(tile), 0)
    elif how == "other, discarded":
        result = tl.sum(tl.load(out + tl.zeros([16, 16], tl.int32), ~is_written, tile), 0)
    elif how == "other, kept":
        result = tl.sum(tl.load(out + tl.zeros([16, 16], tl.int32), is_written, tile), 0)
    else:
        result = tl.zeros([16], tl.float32)
        if tl.max(tile) > 0:
            result += 1
    tl.store(out + rows, result)


@pytest.mark.parametrize(
    ("how", "is_used"),
    [
        ("where", False),
        ("times zero", True),
        ("rows of a product", False),
        ("columns of a product", True),
        ("transposed", False),
        ("scan", False),
        ("reverse scan", True),
        ("masked comparison", False),
        ("histogram", True),
        ("masked histogram", False),
        ("libdevice", True),
        ("other, discarded", False),
        ("other, kept", True),
        ("branch", True),
    ],
)
def test_an_unwritten_value_is_a_fault_only_if_it_is_used(observe, how, is_used):
    def launch():
        scratch = torch.empty(16, 16, device="cuda")
        scratch[:8] = 1
        use_half[(1,)](scratch, torch.zeros(16, device="cuda"), how)

    assert faults(observe(launch)) == ({("unwritten read", "scratch")} if is_used else set())


@pytest.mark.parametrize(
    ("prepared", "is_written"),
    [
        (lambda x: x.index_fill_(0, torch.arange(15), 1), False),
        (lambda x: x.index_fill_(0, torch.arange(16), 1), True),
        (lambda x: x.index_put_((torch.arange(16) > 0,), torch.ones(())), False),
        (lambda x: x.scatter_(0, torch.arange(16), torch.ones(16)), True),
        (lambda x: x.masked_fill_(torch.arange(16) > 0, 1), False),
        (lambda x: x.mul_(0), False),
        (lambda x: x.half(), False),
        (lambda x: x.normal_().half(), True),
        (lambda x: torch.add(torch.ones(16), 1, out=x), True),
        (lambda x: x.numpy().fill(1) or x, True),
        (lambda x: x.resize_(0).resize_(32), False),
        (lambda x: x.index_fill_(0, torch.arange(16), 1).resize_(32), False),
        (lambda x: x.index_fill_(0, torch.arange(16), 1).resize_(32)[:16], True),
        (lambda x: torch.cat([torch.ones(4), x]), False),
        (lambda x: torch.cat([torch.ones(4), x])[:4], True),
        (lambda x: torch.ones(16).copy_(x), False),
        (lambda x: x.copy_(torch.ones(16)), True),
        (lambda x: torch.ones(16).add_(x), False),
        (lambda x: x.masked_fill_(torch.arange(16) >= 0, 1), True),
        (lambda x: torch.where(torch.arange(16) > 0, 1.0, x), False),
        (lambda x: torch.where(torch.arange(16) >= 0, 1.0, x), True),
        (lambda x: x.int() * torch.zeros(16, dtype=torch.int32), True),
        (lambda x: x.nan_to_num() * 0, True),
    ],
)
def test_torch_writes_only_what_it_gives_a_new_value(observe, prepared, is_written):
    observed = observe(lambda: doubled(prepared(torch.empty(16)).cuda()))
    assert faults(observed) == (set() if is_written else {("unwritten read", "x")})


@pytest.mark.parametrize("is_a_poison", [True, False])
def test_nan_is_a_value_unless_a_suite_poisons_torch_empty(observe, monkeypatch, is_a_poison):
    empty = torch.empty

    def filled(*sizes, **options):
        return empty(*sizes, **options).fill_(torch.nan)

    def launch():
        if is_a_poison:
            monkeypatch.setattr(torch, "empty", filled)
        doubled(filled(16, device="cuda"))

    assert faults(observe(launch)) == ({("unwritten read", "x")} if is_a_poison else set())


@triton.jit
def partial_sums(partials, rows):
    """A program that has no row leaves its sum unwritten."""
    if tl.program_id(0) < rows:
        tl.store(partials + tl.program_id(0) * 4 + tl.arange(0, 4), 1.0)


def with_three_of_four_rows():
    partials = torch.empty(5, 4, device="cuda")[1:]
    partial_sums[(4,)](partials, 3)
    return partials


@pytest.mark.parametrize(
    ("use", "is_a_fault"),
    [
        (lambda x: torch.testing.assert_close(x.sum(0), torch.full([4], 3.0)), True),
        (lambda x: torch.testing.assert_close(x[:3].sum(0), torch.full([4], 3.0)), False),
        (lambda x: torch.allclose(x.sum(1), torch.ones(4)), True),
        (lambda x: torch.allclose(x.sum(1)[:3], torch.ones(3)), False),
        (lambda x: (x.half().T.contiguous() - 1).abs().max().item(), True),
        (lambda x: (x.half().T.contiguous() - 1)[:, :3].abs().max().item(), False),
        (lambda x: x[torch.tensor([0, 3])].equal(torch.ones(2, 4)), True),
        (lambda x: x[torch.tensor([0, 2])].equal(torch.ones(2, 4)), False),
        (lambda x: bool(((x == 0) & (torch.arange(4) < 4)[:, None]).any()), True),
        (lambda x: bool(((x == 0) & (torch.arange(4) < 3)[:, None]).any()), False),
        (lambda x: torch.nn.functional.mse_loss(x, torch.ones(4, 4)).item(), True),
        (lambda x: (x.bfloat16() @ torch.ones(4, 2).bfloat16()).sum().item(), True),
        (lambda x: (x.bfloat16() @ torch.ones(4, 2).bfloat16())[:3].sum().item(), False),
        (lambda x: torch.zeros(4, 4).index_add_(0, torch.arange(4), x).sum().item(), True),
        (lambda x: torch._foreach_norm([x])[0].item(), True),
        (lambda x: bool((x > 2).any()), True),
        (lambda x: bool((x > 0).any()), False),
        (lambda x: x.fill_(1).sum().item(), False),
        (lambda x: x.tolist()[:3], False),
        (repr, False),
    ],
)
def test_what_a_kernel_leaves_out_is_a_fault_if_the_host_uses_it(observe, use, is_a_fault):
    observed = observe(lambda: use(with_three_of_four_rows()))
    assert faults(observed) == ({("unwritten output", "partials")} if is_a_fault else set())


@pytest.mark.parametrize("rows", [3, 4])
@pytest.mark.parametrize(
    "dtype",
    ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float64", "int8", "uint16", "uint32", "uint64"],
)
def test_an_unwritten_output_is_found_in_any_dtype(observe, dtype, rows):
    def launch():
        partials = torch.empty(4, 4, device="cuda", dtype=getattr(torch, dtype))
        partial_sums[(4,)](partials, rows)
        partials.T.float().sum().item()

    assert faults(observe(launch)) == (set() if rows == 4 else {("unwritten output", "partials")})


@triton.jit
def split_sum(x, out, block: tl.constexpr, zeroes_first: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * block + tl.arange(0, block)))
    if block == 16:
        tl.store(out, part)
    else:
        if zeroes_first:
            tl.store(out + 1 + tl.program_id(0), 0.0)
        tl.atomic_add(out + zeroes_first * (1 + tl.program_id(0)), part)


@pytest.mark.parametrize("zeroed_by", ["a hook", "the kernel", "the caller", None])
def test_a_rehearsed_config_may_not_add_to_unwritten_memory(observe, zeroed_by):
    hook = (lambda arguments: arguments["out"].zero_()) if zeroed_by == "a hook" else None
    configs = [triton.Config({"block": 16}), triton.Config({"block": 4}, pre_hook=hook)]

    def launch():
        out = (torch.zeros if zeroed_by == "the caller" else torch.empty)(5, device="cuda")
        tuned = triton.autotune(configs, key=[])(split_sum)[lambda meta: (16 // meta["block"],)]
        tuned(torch.ones(16, device="cuda"), out, zeroes_first=int(zeroed_by == "the kernel"))
        assert out[0] == 16

    assert faults(observe(launch)) == (set() if zeroed_by else {("unwritten read", "out")})


def test_an_unwritten_output_names_the_store_the_element_and_the_use(observe):
    def launch():
        assert with_three_of_four_rows().sum() == 12

    found = observe(launch).findings.values()
    (finding,) = (each for each in found if each.kind == "unwritten output")
    assert (finding.kernel, finding.element) == ("partial_sums", 12)
    assert finding.line == partial_sums.fn.__code__.co_firstlineno + 4
    assert finding.message.endswith(f"test_unwritten.py:{launch.__code__.co_firstlineno + 1}")


def test_a_test_may_check_that_a_kernel_left_memory_alone(observe):
    def launch():
        cache = torch.empty(4, 4, device="cuda", dtype=torch.int32)
        before = cache.clone()
        partial_sums[(4,)](cache, 3)
        assert cache[3].equal(before[3])

    assert not faults(observe(launch))


@triton.jit
def move_a_page(source, target, how: tl.constexpr):
    at = tl.arange(0, 4)
    page = tl.load(source + at)
    if how == "blend":
        page = tl.where(at == 1, 1.0, page)
    elif how == "add":
        page += 1
    tl.store(target + at, page)


@pytest.mark.parametrize(
    ("how", "is_in_place", "used", "found"),
    [
        ("copy", True, 2, set()),
        ("blend", True, 2, set()),
        ("copy", True, 3, {("unwritten output", "target")}),
        ("add", True, 2, {("unwritten read", "source")}),
        ("copy", False, 2, {("unwritten read", "source")}),
    ],
)
def test_garbage_may_be_moved_within_its_allocation(observe, how, is_in_place, used, found):
    def launch():
        cache = torch.empty(2, 4, device="cuda")
        cache[0, :2] = 1
        target = cache[1] if is_in_place else torch.empty(4, device="cuda")
        move_a_page[(1,)](cache[0], target, how)
        target[:used].sum().item()

    assert faults(observe(launch)) == found
