"""The bytes alive in each bucket, and the moment at which their sum is largest."""

from typing import NamedTuple

Buckets = dict[str, int]
_NAMES = ("weights", "adapter_weights", "grads", "optimizer", "activations", "logits")


class Stretch(NamedTuple):
    """What a part of the step adds to the ledger: by its end, and at its fullest."""

    net: Buckets
    peak: Buckets


class HighWater(NamedTuple):
    total: int
    buckets: Buckets
    moment: str


class Ledger:
    def __init__(self) -> None:
        self.live, self.total, self.moment = dict.fromkeys(_NAMES, 0), 0, ""
        self.peak = HighWater(0, dict(self.live), "")
        self._mark = dict(self.live)

    def add(self, bucket: str, size: int) -> None:
        self.live[bucket] += size
        self.total += size
        if self.total > self.peak.total:
            self.peak = HighWater(self.total, dict(self.live), self.moment)

    def add_and_free(self, bucket: str, size: int) -> None:
        """For temporaries, which count only towards the peak."""
        self.add(bucket, size)
        self.add(bucket, -size)

    def stretch(self) -> Stretch:
        """What has happened since this was last called."""
        net, peak = (
            {name: later[name] - self._mark[name] for name in _NAMES}
            for later in (self.live, self.peak.buckets)
        )
        self._mark = dict(self.live)
        self.peak = HighWater(self.total, self._mark, self.moment)
        return Stretch(net, peak)

    def replay(self, stretch: Stretch, times: int) -> None:
        """Repeats a stretch. The peak then falls in its first or its last repetition."""
        earlier = times - 1 if sum(stretch.net.values()) > 0 else 0
        fullest = {n: self.live[n] + earlier * stretch.net[n] + stretch.peak[n] for n in _NAMES}
        if (total := sum(fullest.values())) > self.peak.total:
            self.peak = HighWater(total, fullest, self.moment)
        self.live = {name: self.live[name] + times * stretch.net[name] for name in _NAMES}
        self.total = sum(self.live.values())


class Allocation:
    """Stays in the ledger until its last reference goes, like a real tensor's storage."""

    __slots__ = ("_bucket", "_ledger", "_size")

    def __init__(self, ledger: Ledger, bucket: str, size: int) -> None:
        self._ledger, self._bucket, self._size = ledger, bucket, size
        ledger.add(bucket, size)

    def __del__(self) -> None:
        self._ledger.add(self._bucket, -self._size)
