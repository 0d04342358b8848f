"""The patches to torch, transformers and bitsandbytes, and the versions that were tested.

A patch has a probe for the problem that it mends, is applied only where the probe finds it, and
is undone when its `with` block ends. The sanitizer patches Triton in the same way, and no other
code may patch a library.
"""
