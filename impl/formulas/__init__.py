"""The core. Read `model/`, then weights, cache, adapters, context, flops, roofline and latency."""
