"""The exact calculator against answers recorded from the real frameworks.

A run has time to ask them only a few dozen times. These are about 800 more answers.
"""

import contextlib

from roofproof import impl
from roofproof.golden.data import assert_matches, assert_near, rows_of
from roofproof.harness.declaring.law import law
from roofproof.impl.formats.served import stored_bytes
from roofproof.spec.errors import NotCoveredError

FILE = "recorded/recorded.json"


@law(authority="framework", pinned=rows_of(FILE, "families"))
def test_golden_every_family(entry, row):
    """Every family's parameters, weights, cache, FLOPs and adapters are the recorded ones."""
    config, tokens = row["config"], row["tokens"]
    got = {
        "parameters": impl.parameters(config),
        "tables": impl.weight_bytes(config, 8) - impl.parameters(config),
        "cache": impl.kv_cache_bytes(config, tokens),
        "active": impl.active_parameters(config),
        "flops": impl.prefill_flops(config, tokens),
        "adapters": "adapters" in row and impl.lora_parameters(config, 2),
    }
    assert_matches(entry, got, {key: row[key] for key in got if key in row})


@law(
    authority="framework",
    pinned=[each for each in rows_of(FILE, "families") if "edges" in each["row"]],
)
def test_golden_matrix_names(entry, row):
    """LoRA targets and a checkpoint's unquantized modules are matched by transformers' module
    names."""
    config = {key: value for key, value in row["config"].items() if key != "quantization_config"}
    for name, edges in row["edges"].items():
        with contextlib.suppress(NotCoveredError):  # such as a name that experts share
            assert_matches(f"{entry}.{name}", impl.lora_parameters(config, 1, targets=name), edges)
    nothing = {"quant_method": "fp8", "ignored_layers": [*row["paths"], "experts"]}
    got, want = (stored_bytes(config | keys) for keys in ({"quantization_config": nothing}, {}))
    assert_matches(f"{entry}: with every matrix left unquantized", got, want)


@law(authority="framework", pinned=[*rows_of(FILE, "training"), *rows_of(FILE, "master")])
def test_golden_traced_peaks(entry, row):
    """Training peaks are within 0.2% of the recorded traces, or 0.5% on several GPUs."""
    got = impl.training_memory(row["config"], **row["recipe"], overhead=0)["bytes"]["total"]
    share = 0.005 if "gpus" in row["recipe"] else 0.002
    assert_near(entry, got, row["peak"], share * row["peak"] + 2**17)  # ids, buffers and scalars


@law(authority="framework", pinned=rows_of(FILE, "formats"))
def test_golden_compressed_checkpoints(entry, row):
    """Quantized weights take the bytes that compressed-tensors wrote."""
    got = stored_bytes(row["config"])
    # It also stores each packed matrix's shape, or a static scale for its input: 16 bytes at most.
    assert_near(entry, got, row["bytes"], 19 * 16)
