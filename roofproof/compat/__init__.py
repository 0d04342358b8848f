"""The patches to torch, transformers and bitsandbytes, and the versions that were tested.

A patch that fixes a bug has a probe for it, and is applied only where the probe finds it. Every
patch is undone when its `with` block ends. The sanitizer patches Triton in the same way, and no
other code may patch a library.
"""
