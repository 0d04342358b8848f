"""A simulated GPU, so that code written for CUDA runs unchanged on a CPU.

Tensors stay in the CPU's memory and only claim to be on the device. Work runs when it is queued,
whatever its stream. `simulation.simulated_gpu` switches all of this on, and off again.
"""
