"""The exact calculator against examples worked from its own conventions, where there is no oracle.

Each figure is written as the arithmetic that the manual gives.
"""

from roofproof.golden.conventions.configs import (
    HYBRID,
    LATENT,
    MATRICES,
    MIXTRAL,
    SQUARE,
    UNQUANTIZED,
    VALUES,
    compressed,
)
from roofproof.golden.data import assert_matches, built_in
from roofproof.harness.declaring.law import law
from roofproof.properties.strategies.edges import small
from roofproof.spec.presets import preset


def worked(function, config, *arguments, want, **options):
    call = {"function": function, "config": config, "arguments": arguments, "options": options}
    return {**call, "want": want}


def stage(layers, embeddings, norms=0):
    weights = 2 * (layers * (7 * VALUES + 2 * 256) + embeddings * 64 * 256 + norms * 256)
    return {"bytes": {"weights": weights, "kv_cache": layers * 2 * 2 * 256 * 2**20}}


LLAMA = preset("llama-3.1-8b")
CROSSING = small("mllama_text_model", "head_dim", cross_attention_layers=[1])
LATENT_MATRICES = 16 * 12 + 12 * 40 + 16 * 14 + 10 * 56 + 32 * 16 + 3 * 16 * 24 + 160
MAMBA = {"model_type": "mamba", "hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 10}
LONG = {"context": 2**20}
WORKED = [
    # Spare layers go to the stages before the last, and the fullest stage is the one reported.
    worked("serving_memory", SQUARE, pp=2, **LONG, want=stage(2, 1)),
    worked("serving_memory", SQUARE | {"num_hidden_layers": 7}, pp=3, **LONG, want=stage(3, 0)),
    worked("serving_memory", SQUARE | {"num_hidden_layers": 5}, pp=3, **LONG, want=stage(2, 1)),
    worked(
        "serving_memory", SQUARE | {"tie_word_embeddings": True}, pp=3, **LONG, want=stage(1, 1, 1)
    ),
    worked(
        "serving_memory",
        LLAMA,
        context=8192,
        utilization=0.92,
        want={
            "bytes": {
                "kv_cache": 2**30,
                "activations": 128256 * 14 * 1024 + 4 * 8192 * 4096,
                # Outside torch, 102 graphs of 8 MiB, and the block that is never given out.
                "overhead": 2**28 + 102 * 2**23 + 64 * 131072,
            },
            "split": {"tp": 1, "pp": 1},
        },
    ),
    # With no options: the model's limit, and the CUDA context and 3/4 of the peak in reserve.
    worked(
        "serving_memory",
        LLAMA,
        want={
            "bytes": {
                "kv_cache": 2**34,
                "overhead": 2**28 + 103 * 2**23 + 2**29 + (128256 * 14 * 1024 + 2**27) * 3 // 4,
            }
        },
    ),
    worked(
        "serving_memory",
        LLAMA | {"vocab_size": 10},
        gpu="a100-80gb",
        want={"bytes": {"activations": 2 * 2048 * (3 * 14336 + 6 * 4096)}},
    ),
    worked(
        "serving_memory",
        MIXTRAL,
        want={"bytes": {"activations": 2 * 8192 * (6 * 16 + 2 * (24 + 48))}},
    ),
    worked(
        "serving_memory",
        small("mistral", sliding_window=4, max_position_embeddings=9000),
        want={"max_context": 9000},
    ),
    worked(
        "serving_memory",
        HYBRID,
        context=1,
        tp=2,
        want={"bytes": {"kv_cache": 2 * 2 * 8 + 2 * (2 * 40 * 4 + 4 * 24 * 4) // 2}},
    ),
    worked("serving_memory", LATENT, context=1, tp=4, want={"bytes": {"kv_cache": 3 * 2 * 14}}),
    worked("kv_cache_bytes", HYBRID, 0, want=0),
    worked("kv_cache_bytes", LLAMA, 2**53 - 1, want=131072 * (2**53 - 1)),
    worked("ring_bytes", LLAMA, 2**53, 3, want=2 * 2 * 2 * 1024 * -(-(2**53) // 3)),
    worked("active_parameters", CROSSING, want=2 * (768 + 1152) + 2 * 32 + 16 + 18 * 16 + 160),
    # After the first, a sequence needs its window and one block more, but no tokens in flight.
    worked(
        "serving_memory",
        SQUARE | {"model_type": "mistral", "sliding_window": 128},
        context=32768,
        chats=3,
        want={"reserved_cache_bytes": (259 + 2 * 3) * 64 * 3 * 1024},
    ),
    # Five sequences on two data-parallel ranks: the fuller one has three.
    worked(
        "serving_memory",
        LLAMA,
        context=8192,
        chats=5,
        dp=2,
        want={"bytes": {"kv_cache": 3 * 2**30}, "cards_needed": 2},
    ),
    # A decode step's products, and four FLOPs for each entry of a recurrent state.
    worked(
        "pass_times",
        MAMBA,
        want={"decode": {"flops": 2 * (16 * 64 + 32 * 33 + 32 + 32 * 16 + 160) + 4 * 32 * 16}},
    ),
    # Latent attention decodes against the 14 cached values, and reads back the 10 latent ones.
    worked(
        "pass_times",
        LATENT | {"num_hidden_layers": 1},
        prompt=9,
        want={"decode": {"flops": 2 * LATENT_MATRICES + 10 * 2 * 4 * (14 + 10)}},
    ),
    # A chunk of four starts afresh at the fifth token, so the seventh reads three.
    worked(
        "pass_times",
        small(
            "llama4_text",
            num_hidden_layers=1,
            attention_chunk_size=4,
            moe_layers=[],
            intermediate_size_mlp=24,
        ),
        prompt=6,
        want={"decode": {"flops": 2 * (768 + 1152 + 160) + 3 * 4 * 16}},
    ),
    *(
        worked(
            "pass_times", SQUARE | {"quantization_config": described}, want={"ridge": peak / 3350e9}
        )
        for described, peak in (
            (compressed(num_bits=8, type="float"), 1979e12),
            (compressed(), 1979e12),  # engines can run integer weights on 8-bit activations
        )
    ),
    # Per-row scales can be cut anywhere. Every matrix and embedding is halved, but not the norms.
    worked(
        "serving_memory",
        small(num_hidden_layers=1, intermediate_size=6),
        tp=2,
        quant="int8",
        want={"bytes": {"weights": (768 + 288) // 2 + 2 * (16 + 16 + 6 + 16) + 2 * (64 * 16 + 48)}},
    ),
    worked(
        "serving_memory",
        MAMBA,
        tp=2,
        want={"bytes": {"weights": 2 * ((1024 + 128 + 576 + 1056 + 64 + 512 + 64 * 16) // 2 + 32)}},
    ),
    # FSDP leaves whole the scales of 4-bit weights, which are no parameters.
    worked(
        "training_memory",
        SQUARE,
        method="qlora",
        optimizer="sgd",
        gpus=2,
        sharding="fsdp",
        want={
            "state_bytes": (UNQUANTIZED + MATRICES * (VALUES // 2 + 8 * 16 * 512)) // 2
            + MATRICES * (VALUES // 64 + 4 * 4 + 1092)
        },
    ),
    *(
        worked("course.lora_parameters", LLAMA, 1, targets=name, want=32 * (4096 + outputs))
        for name, outputs in {
            "q": 4096,
            "k": 1024,
            "v": 1024,
            "o": 4096,
            "gate": 14336,
            "up": 14336,
            "down": 14336,
        }.items()
    ),
    worked(
        "course.parameters",
        {
            "model_type": "llava",
            "tie_word_embeddings": True,
            "text_config": small("llama", "tie_word_embeddings"),
        },
        want=3 * (768 + 1152 + 32) + 160 + 16,
    ),
    worked(
        "prefill_flops",
        small("nemotron_h", "num_hidden_layers", hybrid_override_pattern="-"),
        5,
        want=2 * (5 * 2 * 16 * 24 + 160),
    ),
    # 131 GiB of weights and 80 of cache need four H100s, and tensor parallelism is preferred.
    worked(
        "serving_memory",
        preset("llama-3.1-70b"),
        context=32768,
        chats=8,
        want={"cards_needed": 4, "split": {"tp": 4, "pp": 1}},
    ),
    # vLLM expands 65,536 latent tokens at once, into each head's plain keys and values.
    worked(
        "serving_memory",
        LATENT | {"num_hidden_layers": 1},
        want={"bytes": {"activations": 2 * 65536 * 4 * (6 + 8) + 12 * 8192 * 16}},
    ),
    worked(
        "pass_times",
        LLAMA,
        tp=8,
        gpu="l40s",
        batch=4096,
        prompt=1,
        want={"decode": {"bound": "link", "seconds": 4096 * 64 * 2 * 4096 / 64e9}},
    ),
    worked("kv_cache_bytes", CROSSING, 5, want=2 * 5 * 2 * 2 * 8),
    worked("training_memory", LLAMA, method="full", want={"adapter_parameters": 0}),
    # The course's time takes q and o as square, whatever the head size.
    worked(
        "course.pass_times",
        small(head_dim=8),
        want={"decode": {"bytes": 2 * (3 * (4 * 256 + 1152 + 32) + 320 + 16)}},
    ),
    worked("max_ulysses_degree", LLAMA, want={"plain": 8, "replicated": 32}),
    worked("ring_bytes", LATENT, 8, 2, want=2 * 4 * 4 * (6 + 4 + 8)),
    worked("ring_bytes", LLAMA, 7, 2, value_bytes=0.5, want=4 * 2 * 1024 // 2),
    worked("ulysses_bytes", LLAMA, 8, 2, value_bytes=1, want=4 * (2 * 4096 + 2 * 1024) // 2),
    worked(
        "sequence_bytes",
        HYBRID,
        10,
        2,
        want={"kv_cache": 5 * 2 * 2 * 16 + 2 * (2 * 40 * 4 + 4 * 24 * 4)},
    ),
    worked("sequence_bytes", LLAMA, 8, 2, value_bytes=1, want={"kv_cache": 4 * 131072 // 2}),
    worked("sequence_bytes", MIXTRAL, 1, 1, want={"mlp_recompute": 2 * 2 * 4 * 24}),
    worked("sequence_bytes", small("phi"), 1, 1, want={"mlp_recompute": 2 * 2 * 24}),
    worked(
        "pass_times",
        LLAMA,
        tp=8,
        gpu="l40s",
        batch=2,
        want={"prefill": {"bound": "link", "seconds": 2 * 1000 * 64 * 2 * 4096 / 64e9}},
    ),
    worked("pass_times", LLAMA, quant="fp8", want={"ridge": 1979e12 / 3350e9}),
    worked("pass_times", LLAMA, quant="fp8", gpu="a100-80gb", want={"ridge": 312e12 / 2039e9}),
    worked("training_memory", LLAMA, want={"bytes": {"logits": 12 * 2048 * 128256 + 4}}),
    worked(
        "training_memory",
        LLAMA,
        degree=4,
        seq_len=2045,
        want={"bytes": {"logits": 12 * 512 * 128256 + 4}},
    ),
    worked(
        "training_memory",
        LLAMA,
        want={
            "state_bytes": 2 * 8_030_261_248 + 16 * 41_943_040,
            "bytes": {"overhead": 1_500_000_000},
            "peak_moment": "the backward pass of the loss",
        },
    ),
]


@law(authority="convention", pinned=WORKED)
def test_golden_worked_examples(function, config, arguments, options, want):
    """Pipeline stages, workspace, links and splits match examples worked from our conventions."""
    got = built_in(function)(config, *arguments, **options)
    assert_matches(f"{function}({config['model_type']}, {arguments}, {options})", got, want)
