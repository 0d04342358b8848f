"""Writes golden/recorded/recorded.json from the real frameworks. It never asks the code under test.

python -m tools.record [families] [training] [master] [formats]
"""

import contextlib
import importlib.metadata
import itertools
import json
import sys
from collections import Counter
from collections.abc import Iterator

import torch
from hypothesis import strategies as st

from roofproof.golden.data import FOLDER
from roofproof.harness.errors import NotApplicableError
from roofproof.harness.sampling.backend import sample
from roofproof.harness.sampling.plan import SamplingPlan
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks
from roofproof.properties.oracles.compressed import compressed_model
from roofproof.properties.oracles.models import build
from roofproof.properties.strategies.configs import EVERY_FAMILY, configs
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.families import FAMILIES
from roofproof.properties.strategies.production import production_configs
from roofproof.properties.strategies.workloads import lengths
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe
from roofproof.spec.writing import write_file
from tools.recorded_cases import (
    RARE,
    RARE_MASTER_STEPS,
    RARE_STEPS,
    WITHOUT_A_DEFAULT,
    Row,
    master_case,
    training_case,
)

FILE = FOLDER / "recorded/recorded.json"
LIBRARIES = {  # whose versions are the source of each section's rows
    "families": ("transformers", "peft"),
    "training": ("torch", "transformers", "peft", "bitsandbytes"),
    "master": ("torch", "transformers", "peft"),
    "formats": ("compressed-tensors",),
}
_SEED = 2**31  # no seed that a person would choose, so the rows add to what a run draws
_LONG = 2**17  # tokens
SCHEMES = ("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "W4A16_ASYM", "NVFP4", "MXFP4")


def families() -> Iterator[Row]:
    """Each family's covering and some free draws, its defaults, its rarest keys, and a config of
    each at production size."""
    for family in EVERY_FAMILY:
        plan = SamplingPlan(_SEED, "every key", examples=3)
        for index, example in enumerate(sample(with_lengths(family), plan)):
            yield measured(**example) | (names(example["config"]) if index == 0 else {})
    for config in (*({"model_type": family} for family in FAMILIES), *RARE):
        config = WITHOUT_A_DEFAULT.get(config["model_type"], {}) | config
        shallow = config.get("num_hidden_layers") == 4
        yield measured(config, 9000) | (names(config) if shallow else {}) | {"unusual": True}
    yield from at_production_size()


def at_production_size() -> Iterator[Row]:
    for config in production_configs():
        limit = oracles.setting(config, "max_position_embeddings", "n_positions", "max_seq_len")
        yield measured(config, min(limit or _LONG, _LONG)) | {"production": True}


def with_lengths(family: str) -> st.SearchStrategy[Row]:
    def with_tokens(config: Config) -> st.SearchStrategy[Row]:
        return st.fixed_dictionaries({"config": st.just(config), "tokens": lengths(config)})

    return configs(family).flatmap(with_tokens)


def drawn(family: str, count: int = 48, seed: int = 0) -> list[Row]:
    return sample(with_lengths(family), SamplingPlan(seed, examples=count))


def measured(config: Row, tokens: int) -> Row:
    real = oracles.prefill(config, tokens)
    row: Row = {"config": config, "tokens": tokens, "parameters": oracles.parameters(config)}
    row |= {
        "tables": oracles.table_parameters(config),
        "cache": real.cache_bytes_with_whole_windows,
        "least_cache": real.cache_bytes,
    }
    if not oracles.is_recurrent(config):  # a recurrence has no one count
        row["flops"] = real.flops
    row["work"] = oracles.whole_pass(config, tokens).work
    if real.work != row["work"]:
        row["shortened"] = real.work
    if oracles.has_experts(config):
        row["active"] = oracles.active_parameters(config)
    if config["model_type"] not in ("mamba", "nemotron_h"):  # peft refuses them
        row["adapters"] = oracles.adapter_parameters(config, 2)
    return row


def names(config: Row) -> Row:
    """The matrices' paths, and what an adapter of rank 1 beside those of each name would take."""
    model, edges = build(config), Counter[str]()
    matrices = {
        path: module.weight
        for path, module in model.named_modules()
        if type(module).__name__ in ("Linear", "FalconLinear", "Conv1D")
        and "router" not in path
        and module is not model.get_output_embeddings()
    }
    for path, weight in matrices.items():
        edges[path.rpartition(".")[2]] += sum(weight.shape)
    return {"edges": edges, "paths": list(matrices)}


def training() -> Iterator[Row]:
    for config, recipe in (*map(training_case, range(300)), *RARE_STEPS):
        with contextlib.suppress(NotApplicableError):
            row = traced(config, recipe)
            if oracles.has_experts(config):  # see `assert_peak`
                on_a_cpu = peaks.peak_under_the_cpus_autocast(config, Recipe(**recipe))
                row |= {"cpu_autocast_peak": on_a_cpu} if on_a_cpu != row["peak"] else {}
            yield row


def master() -> Iterator[Row]:
    return itertools.starmap(traced, (*map(master_case, range(32)), *RARE_MASTER_STEPS))


def traced(config: Row, recipe: Row) -> Row:
    peak = peaks.traced_peak(config, Recipe(**recipe))
    return {"config": config, "recipe": recipe, "peak": peak.bytes}


def formats() -> Iterator[Row]:
    config = small(hidden_size=256, intermediate_size=384, head_dim=64, vocab_size=64)
    left_alone = (["re:.*o_proj"], ["model.layers.1.mlp.up_proj", "model.layers.2.mlp.up_proj"])
    for index, scheme in enumerate(SCHEMES):
        model, described = compressed_model(config, scheme, ["lm_head", *left_alone[index % 2]])
        written = sum(tensor.nbytes for tensor in model.state_dict().values())
        quantization = described.model_dump(mode="json", exclude_none=True)
        yield {"config": config | {"quantization_config": quantization}, "bytes": written}


def main(sections: list[str]) -> None:
    makers = {"families": families, "training": training, "master": master, "formats": formats}
    document = json.loads(FILE.read_bytes()) if FILE.exists() else {}
    for name in sections or makers:
        versions = ((each, importlib.metadata.version(each)) for each in LIBRARIES[name])
        source = ", ".join(f"{each} {version.partition('+')[0]}" for each, version in versions)
        document[name] = [row | {"source": source} for row in makers[name]()]
    parts = []
    for name, rows in document.items():
        lines = ",\n".join(" " + json.dumps(row, separators=(",", ":")) for row in rows)
        parts.append(f'"{name}": [\n{lines}\n]')
    write_file(FILE, "{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])
