"""Writes golden/recorded.json from the real frameworks. It never asks the code under test.

python -m tests.record [families] [training] [formats]
"""

import contextlib
import importlib.metadata
import json
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from hypothesis import strategies as st

from roofproof.golden.data import FOLDER
from roofproof.properties import oracles
from roofproof.properties.harness.declaration import NotAskedError
from roofproof.properties.harness.search import search
from roofproof.properties.oracles import peaks
from roofproof.properties.oracles.models import build
from roofproof.properties.strategies.configs import EVERY_FAMILY, configs
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.recipes import TRAINED
from roofproof.properties.strategies.workloads import lengths
from roofproof.spec.recipe import OPTIMIZERS, Recipe

FILE = FOLDER / "recorded.json"
LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes", "compressed-tensors")
SCHEMES = ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "W4A16_ASYM", "NVFP4", "MXFP4")
Row = dict[str, Any]


def families() -> Iterator[Row]:
    """Each family's defaults, and configs spread over a seeded run of its strategy."""
    for family in EVERY_FAMILY:
        for example in drawn(family)[5::7]:
            yield measured(**example)
        bare = {"model_type": family}
        with contextlib.suppress(Exception):  # transformers cannot run some from their defaults
            if "text_config" not in oracles.models.read_config(bare).sub_configs:
                yield measured(bare, 3 if oracles.is_recurrent(bare) else 9000)


def drawn(family: str) -> list[Row]:
    def with_tokens(config: Row) -> st.SearchStrategy[Row]:
        return st.fixed_dictionaries({"config": st.just(config), "tokens": lengths(config)})

    found: list[Row] = []
    search(lambda example: found.append(example), configs(family).flatmap(with_tokens), 48, seed=0)
    return found


def measured(config: Row, tokens: int) -> Row:
    real = oracles.prefill(config, tokens)
    row = {"config": config, "tokens": tokens, "parameters": oracles.parameters(config)}
    row |= {
        "tables": oracles.table_parameters(config),
        "cache": real.cache_bytes_with_whole_windows,
    }
    row |= {} if oracles.is_recurrent(config) else {"flops": real.flops}
    if config["model_type"] not in ("mamba", "nemotron_h"):  # peft refuses them
        row["adapters"] = oracles.adapter_parameters(config, 2)
    return row


def training_case(seed: int) -> tuple[Row, Row]:
    """Sizes far apart, so that each part of the step is the peak of some case."""
    pick, sharded = random.Random(seed).choice, seed % 4 == 0
    family, heads = pick(TRAINED), pick([1, 4, 8, 16])
    config = {
        "model_type": family,
        "num_attention_heads": heads,
        "num_key_value_heads": pick([n for n in (1, 2, 4, 8, 16) if heads % n == 0]),
        "hidden_size": heads * pick([16, 64, 128]),
        "head_dim": pick([16, 64, 128, 320]),
        "intermediate_size": pick([8, 512, 3000, 20000]),
        "num_hidden_layers": pick([1, 2, 3, 5]),
        "vocab_size": pick([10, 10, 1000, 32000, 150000]),
        "tie_word_embeddings": pick([True, False]),
        "pad_token_id": None,
    }
    if family in ("mistral", "ministral", "phi3", "mixtral", "gemma2", "gemma3_text"):
        config["sliding_window"] = pick([30, 4096])
    if family == "mixtral":
        config |= {"num_local_experts": pick([2, 8]), "num_experts_per_tok": pick([1, 2])}
    if "moe" in family:
        config |= {"num_experts": pick([4, 64]), "num_experts_per_tok": pick([1, 2, 4])}
        config |= {
            "moe_intermediate_size": pick([8, 512, 3000]),
            "mlp_only_layers": pick([[], [0]]),
        }
    config |= pick([{}, *_VARIANTS.get(family, [])])
    recipe = {"method": pick(["full", "lora"] + ["qlora"] * (not sharded))}
    recipe |= {"batch": pick([1, 2, 5]), "seq_len": pick([2, 40, 512, 3000])}
    options = {"rank": pick([1, 64]), "checkpointing": False, "precision": "mixed"}
    options |= dict.fromkeys(("eager_attention", "grad_accum_buffer", "keep_logits"), True)
    options["optimizer"] = pick(["adamw_foreach", "sgd"] if sharded else OPTIMIZERS)
    options |= {} if sharded else {"fused_ce": True}
    recipe |= {key: value for key, value in options.items() if pick([True, False, False])}
    if family != "phi3" and pick([True, False, False, False]):
        recipe["targets"] = "q_proj,v_proj"
    if sharded:
        recipe |= {"gpus": pick([2, 4, 8]), "sharding": pick(["fsdp", "zero2", "ddp"])}
    return config, recipe


_VARIANTS = {
    "llama": [{"attention_bias": True, "mlp_bias": True}],
    "phi3": [{"partial_rotary_factor": 0.5}],
    "gemma2": [{"attn_logit_softcapping": None}, {"final_logit_softcapping": None}],
    "gemma3_text": [{"sliding_window_pattern": 2}, {"final_logit_softcapping": 30.0}],
    "qwen2_moe": [{"shared_expert_intermediate_size": 8}],
}


def training(seeds: range = range(300)) -> Iterator[Row]:
    for config, recipe in map(training_case, seeds):
        with contextlib.suppress(NotAskedError):
            peak = peaks.traced_peak(config, Recipe(**recipe))
            yield {"config": config, "recipe": recipe, "peak": peak.bytes}


def formats() -> Iterator[Row]:
    from compressed_tensors import quantization as library
    from compressed_tensors.compressors import compress_module

    config = small(hidden_size=256, intermediate_size=384, head_dim=64, vocab_size=64)
    left_alone = (["re:.*o_proj"], ["model.layers.1.mlp.up_proj", "model.layers.2.mlp.up_proj"])
    for index, scheme in enumerate(SCHEMES):
        model = build(config).to_empty(device="cpu")
        described = library.QuantizationConfig(
            config_groups={"group_0": library.preset_name_to_scheme(scheme, ["Linear"])},
            ignore=["lm_head", *left_alone[index % 2]],
        )
        library.apply_quantization_config(model, described)
        for parameter in model.parameters():
            parameter.data.fill_(1)
        for module in model.modules():
            compress_module(module)
        written = sum(tensor.nbytes for tensor in model.state_dict().values())
        quantization = described.model_dump(mode="json", exclude_none=True)
        yield {"config": config | {"quantization_config": quantization}, "bytes": written}


def main(sections: list[str]) -> None:
    makers = {"families": families, "training": training, "formats": formats}
    made = {name: list(makers[name]()) for name in sections or makers}
    document = (json.loads(FILE.read_text()) if FILE.exists() else {}) | made
    versions = {name: importlib.metadata.version(name).partition("+")[0] for name in LIBRARIES}
    parts = [f'"recorded_with": {json.dumps(versions)}']
    for name in makers:
        rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in document.get(name, []))
        parts.append(f'"{name}": [\n{rows}\n]')
    FILE.write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])
