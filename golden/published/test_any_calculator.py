"""Any calculator against what other people measured, within what a sound convention allows."""

from roofproof.golden.data import examples_of, rows_of
from roofproof.golden.published.rows import (
    FILE,
    FORMATS,
    GPUS,
    MODELS,
    encoder_bytes,
    measured_seconds,
    trainer_recipe,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, RefusedError, require
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import (
    asked_under_a_split,
    counts_encoders,
    serve,
    serve_under_a_split,
)
from roofproof.spec.cards import GIB, find_card

REAL_MODELS = [
    {"entry": f"{FILE}: {name}", "config": row["config"], "row": row}
    for name, row in MODELS.items()
]
# Those in a format that the config describes are left out: a calculator need not read that.
LOGS = [
    each for each in examples_of(FILE, "serving") if "quantization_config" not in each["config"]
]
LEAST_OUTSIDE_TORCH_GIB = min(each["row"]["non_torch_gib"] for each in LOGS)


@law(
    authority="framework",
    oracle="transformers",
    needs="parameters",
    repeats="parameters_match_transformers",
    pinned=REAL_MODELS,
)
def test_real_models_parameters(calculator, config, row, **_):
    """For published models, the parameter count equals the one recorded from transformers."""
    calculator.assert_agrees(calculator.parameters(config), row["parameters"], "transformers built")


@law(
    authority="framework",
    oracle="transformers",
    needs="kv_cache_bytes",
    repeats="cache_matches_transformers",
    pinned=[
        each | {"tokens": int(tokens)}
        for each in REAL_MODELS
        for tokens in each["row"].get("cache_bytes", ())
    ],
)
def test_real_models_cache(calculator, config, row, tokens, **_):
    """For published models, the cache size equals the one recorded from transformers."""
    got, want = calculator.kv_cache_bytes(config, tokens), row["cache_bytes"][str(tokens)]
    window = oracles.window(config) or tokens + 1
    one_more_token = want // (window - 1) if tokens >= window else 0  # at most, in a sliding layer
    calculator.assert_agrees(got, want, "transformers held", up_to=want + one_more_token)


def served(calculator, config, row):
    """As the log's run was set up. Options at their defaults are left out."""
    options = {name: row[name] for name in ("tp", "pp") if row[name] > 1}
    options |= {"quant": row["quantization"]} if row.get("quantization") else {}
    options |= {"kv_bits": 8} if row["kv_cache_dtype"] == "fp8" else {}
    options |= calculator.options_taken(
        "serving_memory", {"utilization": row["gpu_memory_utilization"]}
    )
    workload = {"gpu": GPUS[row["gpu"][:4]], "context": row["max_model_len"], "chats": 1}
    return serve_under_a_split(calculator, config, **workload, **options)


@law(
    authority="published",
    oracle="vLLM's logs",
    needs="serving_memory",
    repeats="serving_holds_the_real_weights",
    pinned=LOGS,
)
def test_weights_match_vllm_logs(calculator, config, row, **_):
    """Served weights are within 3% of vLLM's logs, with or without the vision encoder."""
    require(row["pp"] == 1, "the log is that of the first stage, and an answer may be another's")
    got, logged = served(calculator, config, row), row["weights_gib"] * GIB
    require(not counts_encoders(calculator, config, got), "the config lacks its encoder's sizes")
    calculator.assert_agrees(
        got["bytes"]["weights"],
        logged - encoder_bytes(row),
        "vLLM logged",
        up_to=logged,
        within=0.03 * logged,
        of="the weights",
    )


@law(authority="published", needs="serving_memory", pinned=LOGS)
def test_the_cache_budget_is_possible(calculator, config, row, **_):
    """The cache budget leaves room for the weights and the CUDA context, and is at most a quarter
    of the GPU's memory below what vLLM logged.

    Engines differ in their activations and graphs. None can give the cache memory that CUDA does
    not see, or that the CUDA context takes.
    """
    got, card = served(calculator, config, row), find_card(GPUS[row["gpu"][:4]])
    sizes = got["bytes"]
    room = got["cache_budget_bytes"] + sizes["weights"]  # the weights have a law of their own
    if calculator.takes("serving_memory", "utilization"):
        assert sizes["activations"] + sizes["overhead"] > 0, (
            "nothing is set aside for activations or overhead; vLLM logged "
            f"{row['activation_gib'] + row['non_torch_gib']:.2f} GiB"
        )
    calculator.assert_agrees(
        room,
        (row["kv_gib"] + row["weights_gib"]) * GIB - card.nominal_bytes / 4,
        "vLLM's log bounds that at",
        up_to=(row["total_gib"] - LEAST_OUTSIDE_TORCH_GIB) * GIB,
        of="the weights and the cache budget together",
    )


@law(
    authority="published",
    needs="serving_memory(quant)",
    repeats="a_format_takes_its_bits_and_its_scales",
    pinned=[each for each in examples_of(FILE, "checkpoints") if each["row"].get("quant")],
)
def test_weights_match_published_checkpoints(calculator, config, row, **_):
    """Quantized weights are within 0.6 bits per value of the published checkpoints, which covers
    any choice of scales."""
    answer = serve(calculator, config, gpu="h100", context=1, chats=1, quant=row["quant"])
    scales = 0.6 / 8 * MODELS[row["config"]]["parameters"]
    calculator.assert_agrees(
        answer["bytes"]["weights"],
        row["bytes"],
        "the checkpoint takes",
        within=scales,
        of="the weights",
    )


@law(
    authority="published",
    needs="pass_times",
    repeats="decode_reads_and_multiplies_each_weight_once",
    pinned=examples_of(FILE, "latency"),
)
def test_no_engine_beats_the_floor(calculator, config, row, **_):
    """No published prefill or decode step is faster than the calculator's lower bound."""
    options = {name: row[name] for name in ("tp", "batch") if row[name] > 1}
    options |= {name: value for name, value in FORMATS[row["weights"]].items() if value != 16}
    require("quantization_config" not in config, "a calculator need not read a format")
    given = {"gpu": GPUS[row["gpu"][:4]], "prompt": max(1, row["input_tokens"]), **options}
    times = asked_under_a_split(calculator.pass_times, config, **given)
    for name, seconds in measured_seconds(row).items():
        calculator.assert_agrees(
            times[name]["seconds"],
            0,
            f"{row['engine']} took",
            up_to=seconds,
            of=f"the {name}'s seconds",
        )


@law(
    authority="published",
    oracle="published runs",
    needs="training_memory",
    repeats="the_training_peak_is_the_traced_one",
    pinned=examples_of(FILE, "training"),
)
def test_peaks_match_published_runs(calculator, config, row, **_):
    """Training peaks are within 3% of published A100 runs, or 13% with QLoRA or FSDP.

    That is a traced step's distance from them, 2% or 10%, plus what a calculator may differ from
    the trace.
    """
    got = calculator.training_memory(config, **trainer_recipe(row))["bytes"]
    share, want = (
        0.03 if row["num_gpus"] == 1 and row["method"] != "qlora-nf4" else 0.13,
        row["peak_allocated_bytes"],
    )
    calculator.assert_agrees(
        got["total"] - got["overhead"],
        want,
        "the run peaked at",
        within=share * want,
        of="the total less the overhead",
        figure=got["total"],
    )


@law(
    authority="published",
    oracle="data sheets",
    needs="peak_flops",
    pinned=[
        {"gpu": each["row"]["gpu"], "dtype": dtype, **each}
        for each in rows_of("published/peaks.json", "gpus")
        for dtype in ("bf16", "fp8")
    ],
)
def test_peak_flops_are_the_published_ones(calculator, gpu, dtype, row, **_):
    """The peak is within 1% of the published dense rate. A GPU with no FP8 has no faster rate."""
    published = row.get(f"{dtype}_tflops")
    try:
        got = calculator.peak_flops(gpu, dtype)
    except RefusedError as refusal:
        if published:
            raise
        raise DeclinedError(str(refusal)) from None
    want = (published or row["bf16_tflops"]) * 1e12
    calculator.assert_agrees(
        got,
        want if published else 0,
        "the dense rate is",
        up_to=want,
        within=want / 100,
        of=f"{dtype} on the {gpu}",
    )
