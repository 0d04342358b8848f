"""Each weight format against the library that writes it."""

import pytest
import torch

from roofproof import impl, load_config
from roofproof.golden.conventions.configs import compressed
from roofproof.impl.formats.exclusions import Exclusions
from roofproof.impl.formats.layouts import LAYOUTS, Nf4
from roofproof.impl.formats.served import as_served, stored, stored_bytes
from roofproof.properties import oracles
from roofproof.properties.oracles.compressed import compressed_model
from roofproof.properties.oracles.models import shared_model
from roofproof.properties.strategies.edges import small

CONFIG = small(hidden_size=256, intermediate_size=384, head_dim=64, vocab_size=64)


def bytes_in(tensors):
    return sum(tensor.nbytes for tensor in tensors if isinstance(tensor, torch.Tensor))


def weights(quant=None):
    return as_served(CONFIG, None, quant).total_bytes(stored)


@pytest.mark.parametrize(
    ("scheme", "quant"),
    [
        ("FP8", "fp8"),
        ("FP8_DYNAMIC", None),
        ("FP8_BLOCK", "fp8-block"),
        ("W8A8", "int8"),
        ("W4A16", None),
        ("W4A16_ASYM", "awq"),
        ("NVFP4", "nvfp4"),
        ("MXFP4", "mxfp4"),
    ],
)
def test_compressed_tensors(scheme, quant):
    pytest.importorskip("compressed_tensors")
    model, described = compressed_model(CONFIG, scheme, ignore=["lm_head", "re:.*o_proj"])
    config = CONFIG | {"quantization_config": described.model_dump(mode="json")}
    # It also stores each packed matrix's shape, and a static scale for its input: 16 bytes at most.
    assert stored_bytes(config) == pytest.approx(bytes_in(model.state_dict().values()), abs=18 * 16)
    if quant:  # the named format may keep its scales in another precision
        matrix = model.model.layers[0].mlp.up_proj.state_dict().values()
        assert LAYOUTS[quant].bytes(384, 256) == pytest.approx(bytes_in(matrix), abs=16)


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("shape", [(64, 64), (7, 9), (300, 257), (1024, 640)])
def test_nf4_is_bitsandbytes(shape, double):
    functional = pytest.importorskip("bitsandbytes.functional")
    matrix = torch.randn(shape, dtype=torch.bfloat16)
    packed, state = functional.quantize_4bit(matrix, compress_statistics=double, quant_type="nf4")
    held = [packed, *vars(state).values(), *(vars(state.state2).values() if double else ())]
    assert Nf4(double).bytes(*shape) == bytes_in(held)


def test_block_fp8_is_transformers():
    from transformers.integrations.finegrained_fp8 import FP8Linear

    layer = FP8Linear(300, 257, block_size=(128, 128))
    assert LAYOUTS["fp8-block"].bytes(257, 300) == bytes_in(layer.state_dict().values())


def test_a_format_leaves_the_embeddings_and_norms_at_16_bits():
    norms = 7 * 256
    matrices = oracles.parameters(CONFIG) - oracles.table_parameters(CONFIG) - norms
    assert weights(quant="fp8") == weights() - matrices + 21 * 4


@pytest.mark.parametrize(
    ("entry", "excluded"),
    [
        ("up_proj", True),
        ("model.layers.1.mlp", True),
        ("language_model.model.layers.1.feed_forward.up_proj", True),
        ("model.layers.*.mlp", True),
        ("re:.*mlp.(up|down)_proj$", True),
        ("model.layers.10.mlp", False),
        ("proj", False),
        ("re:mlp", False),
    ],
)
def test_unquantized_modules_are_named_in_several_ways(entry, excluded):
    assert ("layers.1.mlp.up_proj" in Exclusions([entry])) == excluded


ENTRIES = [
    *(f"model.layers.1{rest}" for rest in ("", ".mlp", ".mlp.up_proj", ".self_attn.q_proj")),
    "up_proj",
    "layers.1.mlp.up_proj",
    "model.layers.*.mlp.up_proj",
    "LlamaMLP",
    "model",
    "re:.*mlp",
    "re:.*mlp$",
    "re:.*gate",
    "re:.*gate$",
    "re:layers.*",
    "re:model.layers.[02].*",
    "re:.*feed_forward.*",
    "re:.*language_model.*",
    "language_model.model.layers.0.mlp.up_proj",
]


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("key", ["ignore", "targets"])
def test_modules_are_matched_as_compressed_tensors_matches_them(entry, key):
    library = pytest.importorskip("compressed_tensors.utils")
    lists = {"targets": ["Linear"], "ignore": ["lm_head"]} | {key: [entry]}
    described = compressed(group_size=128) | {"ignore": lists["ignore"]}
    described["config_groups"]["only"]["targets"] = lists["targets"]
    if key == "targets" and entry == "LlamaMLP":
        with pytest.raises(NotImplementedError, match="LlamaMLP"):
            stored_bytes(CONFIG | {"quantization_config": described})
        return
    matched = library.match_named_modules(shared_model(CONFIG), **lists)
    theirs = {name for name, m in matched if isinstance(m, torch.nn.Linear) and name != "lm_head"}
    model, weights = as_served(CONFIG | {"quantization_config": described}, None, None)
    tensors = [*model.runs[0][0].tensors(model.hidden)]
    ours = {
        f"model.layers.{i}.{t.name}" for i in range(3) for t in tensors if weights.quantizes(t, i)
    }
    assert ours == theirs


def test_an_unknown_format_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="aqlm"):
        impl.serving_memory(CONFIG | {"quantization_config": {"quant_method": "aqlm"}})


def test_modelopts_own_file_is_read_beside_the_config(config_file):
    config_file({"quantization": {"quant_algo": "FP8"}}, "hf_quant_config.json")
    assert stored_bytes(load_config(config_file(CONFIG).parent)) == weights(quant="fp8")


def test_mxfp4_experts_are_padded_and_so_split_any_way():
    config = {"model_type": "gpt_oss", "quantization_config": {"quant_method": "mxfp4"}}
    memory = impl.serving_memory(config, tp=8)
    assert memory["bytes"]["weights"] > stored_bytes(config) / 8
    assert any("pads" in note for note in memory["notes"])
