"""Runs in vLLM's environment, as the top-level package `worker`. It imports nothing of roofproof.

It calls private functions of vLLM, so it suits only the release in tools/vllm-requirements.txt.
"""
