"""Runs Triton kernels on a simulated GPU, and checks what they do to memory.

`gpu/` makes torch and Triton find a GPU that is not there. `interpreter/` patches Triton's
interpreter so that it computes what a GPU would, and reports each launch, load, store and atomic to
a watcher. `checks/` holds what is looked for in those reports. Nothing here knows what a kernel is
meant to compute.
"""
