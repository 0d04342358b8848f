"""The rule itself: a calculator that is wrong by 10% in any one place is never VERIFIED."""

import collections
import random

from tests.faults.generated import CAUGHT, MISSED, STATED, SoundRun, every_fault

SAMPLE = 300  # `make strength` tries them all


def test_a_sample_of_the_contracts_faults_is_caught():
    run = SoundRun(seed=0)
    assert run.verdict.word == "VERIFIED", run.verdict.coverage.holes
    by_fate = collections.defaultdict(list)
    for fault in random.Random(0).sample(every_fault(), SAMPLE):
        by_fate[run.fate_of(fault)].append(fault)
    assert not by_fate[MISSED] + by_fate[STATED]
    assert len(by_fate[CAUGHT]) > SAMPLE / 3  # the exact calculator declines most others
