"""Every patch to Triton, torch, transformers or bitsandbytes, and the versions that were tested.

A patch has a probe for the problem that it mends, is applied only where the probe finds it, and
is undone when its `with` block ends. No other code may patch those libraries.
"""
