"""kvfit as a calculator: roofproof check --calculator examples/kvfit_adapter.py"""

from typing import Any

import kvfit


def kv_cache_bytes(config: dict[str, Any], tokens: int) -> float:
    try:
        return float(kvfit.estimate_cache(config, context_tokens=tokens).total_bytes)
    except kvfit.UnsupportedArchitecture as refusal:
        raise NotImplementedError(refusal) from None
