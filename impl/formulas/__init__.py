"""The core. Read `model/`, and then weights, cache, adapters, context, roofline and latency."""
