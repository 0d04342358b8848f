"""Keeps vLLM off the network. Left alone, it calls an NVIDIA server and reports its usage."""

import os
import sys
import tempfile

VARIABLES = {
    "VLLM_HAS_FLASHINFER_CUBIN": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # or it finds its address by opening a route to the outside
    "VLLM_PLUGINS": "",
}
_OUTWARD = {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}


def cut_off() -> None:
    """For the rest of this process and its forks. Call it before vLLM is imported."""
    os.environ.update(VARIABLES, VLLM_CACHE_ROOT=tempfile.mkdtemp())
    sys.addaudithook(forbid_connections)


def forbid_connections(event: str, _: object) -> None:
    if event in _OUTWARD:
        raise PermissionError(f"the vLLM oracle uses no network, but was asked for {event}")
