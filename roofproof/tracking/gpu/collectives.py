"""Ulysses and Ring attention over NCCL, against the exact formulas. On a CPU it uses gloo.

torchrun --standalone --nproc-per-node gpu -m roofproof.tracking.gpu.collectives cuda
"""

import json
import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from roofproof import impl
from roofproof.properties.oracles.split_attention import Heads, run_on_this_rank
from roofproof.spec.presets import preset


def main(device: str) -> None:
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo", timeout=timedelta(seconds=60))
    config, degree = preset("qwen3-4b"), dist.get_world_size()
    heads = Heads(config["num_attention_heads"], config["num_key_value_heads"], config["head_dim"])
    formulas = {"ring": impl.ring_bytes}
    if heads.queries % degree == 0:
        formulas["ulysses"] = impl.ulysses_bytes
    tokens = 128 * degree
    for scheme, formula in formulas.items():
        sent = run_on_this_rank(scheme, heads, tokens, device)
        want = formula(config, tokens, degree)
        if sent != want:
            sys.exit(f"{scheme} sent {sent:,} bytes, and the formula gives {want:,}")
        if dist.get_rank() == 0:
            print(json.dumps({"scheme": scheme, "degree": degree, "bytes": sent}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
