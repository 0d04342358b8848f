"""Counts the examples of a run, and says when it has had enough."""

from roofproof.harness.sampling.plan import Result, SamplingPlan

# A strategy such as `none() | configs()` draws a config only now and then, or never again.
_MOST_FREE_EXAMPLES_IN_A_ROW = 200


class Progress:
    def __init__(self, plan: SamplingPlan) -> None:
        self.examples = 0  # so far, judged or not
        self.rank = plan.first_rank  # for the ranked choices of the next free example
        self._examples_left, self._retries_left = plan.examples, plan.retries
        self._free_in_a_row = 0
        self._tries_at_this_rank = 0

    def is_finished(self, *, is_covered: bool) -> bool:
        # Only the first example shows whether the strategy has families to cover.
        if self.examples == 0 or self._examples_left > 0:
            return False
        return is_covered or self._free_in_a_row > _MOST_FREE_EXAMPLES_IN_A_ROW

    def count_one_of_a_covering(self) -> None:
        self.examples += 1
        self._free_in_a_row = 0

    def count_a_free_one(self, result: Result, families: int) -> None:
        self.examples += 1
        self._free_in_a_row += 1
        if result is Result.JUDGED or self._retries_left == 0:
            self._examples_left -= 1
        else:
            self._retries_left -= 1
        # A declined family must not cost a ranked case, so the other families get that rank too.
        self._tries_at_this_rank += 1
        if result is Result.JUDGED or self._tries_at_this_rank > families:
            self.rank += 1
            self._tries_at_this_rank = 0
