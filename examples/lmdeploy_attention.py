"""LMDeploy's Triton decode kernel. First: pip install --no-deps lmdeploy==0.18.0"""

from typing import Any

from engine_kernels import kernel_file

from roofproof.spec.attention.supports import supports

_decode = kernel_file("lmdeploy", "pagedattention").flash_attn_with_kvcache
_SIZES = {"head_dims": [64, 96, (576, 512)], "page_sizes": [16, 64], "max_q_len": 1}
_FEATURES = ["window", "softcap", "alibi", "sinks", "strided", "shared_pages", "latent"]


@supports(cache=["bf16", "fp16", "e4m3", "e5m2"], features=_FEATURES, unused_rows="zero", **_SIZES)
def decode(*tensors: Any, sm_scale: float, window: int, **o: Any) -> Any:
    q, k, v, table, lengths, _ = tensors
    if window == 1:
        raise NotImplementedError("it reads a window of no earlier tokens as no window")
    if "k_scale" in o:  # policy 16 is FP8
        o.update(quant_policy=16, k_scales_zeros=o.pop("k_scale"), v_scales_zeros=o.pop("v_scale"))
    return _decode(q, k, v, lengths, table, softmax_scale=sm_scale, window_size=window - 1, **o)
