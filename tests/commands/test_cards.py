"""GPU files: their units, and that a name decides nothing."""

import json

import pytest

from roofproof import impl
from roofproof.golden.vllm.rows import MODELS
from roofproof.properties.oracles.vllm.gpus import device_of
from roofproof.spec.cards import CARDS, find_card
from roofproof.spec.errors import BadInputError


@pytest.fixture
def gpu_file(tmp_path):
    """Writes a listed GPU's figures, with some changed. None leaves a key out."""

    def write(like, **changes):
        fields = CARDS[like]._asdict() | changes
        lines = [f"{k} = {json.dumps(v)}" for k, v in fields.items() if v is not None]
        path = tmp_path / "gpu.toml"
        path.write_text("\n".join(lines))
        return str(path)

    return write


@pytest.mark.parametrize("name", CARDS)
def test_a_file_can_describe_each_listed_gpu(gpu_file, name):
    assert find_card(gpu_file(name)) == CARDS[name]
    assert find_card(gpu_file(name, architecture=None)) == CARDS[name]


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize("factor", [1e-3, 1e3, 1e6, 1e9, 1e12])
def test_any_figure_under_another_prefix_is_refused(gpu_file, name, factor):
    units = {"_mib": "MiB", "_gib": "GiB", "_gb_s": "GB/s", "_tflops": "TFLOP/s"}
    for key, value in CARDS[name]._asdict().items():
        for suffix, unit in units.items():
            if value and key.endswith(suffix):
                with pytest.raises(BadInputError, match=f"{key} = .* it is in {unit}"):
                    find_card(gpu_file(name, **{key: value * factor}))


@pytest.mark.parametrize(
    ("key", "value", "unit"),
    [
        ("bandwidth_gb_s", 3.35, "GB/s"),
        ("bandwidth_gb_s", 8 * 3350, "GB/s"),  # bits
        ("link_gb_s", 8 * 450, "GB/s"),
        ("memory_mib", 81559 * 2**20, "MiB"),
        ("memory_mib", 80, "MiB"),
        ("cuda_memory_gib", 85.03, "GiB"),  # GB
    ],
)
def test_a_wrong_unit_is_named(cli, gpu_file, key, value, unit):
    cli("serve", "qwen3-4b", "--gpu", gpu_file("h100", **{key: value})).assert_refused(key, unit)


def test_an_architecture_is_a_name_or_a_capability(gpu_file):
    assert find_card(gpu_file("l4", architecture="Hopper")).capability == (9, 0)
    assert find_card(gpu_file("l4", architecture="sm_120")).architecture == "blackwell-rtx"
    with pytest.raises(BadInputError, match=r"gpu\.toml: unknown architecture .* mean hopper"):
        find_card(gpu_file("l4", architecture="hoper"))


def test_a_name_gives_no_architecture(gpu_file):
    assert find_card(gpu_file("h100", architecture=None, memory_mib=9e4)).architecture is None


@pytest.mark.parametrize("name", CARDS)
@pytest.mark.parametrize("label", ["nvidia-b200", "h100", "a100", "l4", "mine"])
def test_a_name_decides_nothing(gpu_file, name, label):
    renamed = find_card(gpu_file(name, name=label, architecture=None))
    for model in ("Qwen--Qwen3-30B-A3B", "Qwen--Qwen3-32B-FP8"):
        answers = [impl.serving_memory(MODELS[model], gpu=gpu) for gpu in (name, renamed)]
        assert answers[0] | {"notes": []} == answers[1] | {"notes": []}
    if renamed.capability:
        assert device_of(renamed) == device_of(CARDS[name])


@pytest.mark.parametrize("name", [name for name, card in CARDS.items() if card.fp8_tflops])
def test_each_fp8_peak_is_twice_the_bf16_peak(name):
    assert CARDS[name].fp8_tflops == pytest.approx(2 * CARDS[name].bf16_tflops, rel=0.03)
