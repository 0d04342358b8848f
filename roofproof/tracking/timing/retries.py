"""What a fresh worker must do differently, after CUDA became unusable in the last one."""

from collections.abc import Mapping
from typing import NamedTuple

PEER_CALL = "the peer "  # how a call into one is announced, so that a crash is pinned on it


class Setbacks(NamedTuple):
    eager: str = ""  # why nothing is timed as a graph replay
    peers: Mapping[str, str] = {}  # those to leave out, and why

    def joined(self, more: "Setbacks") -> "Setbacks":
        return Setbacks(self.eager or more.eager, {**self.peers, **more.peers})


class SetbackError(Exception):
    def __init__(self, setbacks: Setbacks) -> None:
        super().__init__("; ".join(filter(None, [setbacks.eager, *setbacks.peers.values()])))
        self.setbacks = setbacks
