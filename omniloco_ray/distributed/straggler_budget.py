"""Limit how long a slow worker may delay the others."""

from collections import defaultdict

# A response within this multiple of the median response time is not a delay.
_TOLERANCE_FACTOR = 3
# A worker that exhausts its budget is excluded for this many budgets, so it costs at most 10 %.
_COOLDOWN_FACTOR = 10


class StragglerBudget:
    """Track each worker's accumulated delay beyond 3 x the median response time.

    A faster response reduces it; at `budget_s` the worker times out. One long stall and a steady
    lag therefore both delay the other workers by `budget_s` at most.
    """

    def __init__(self, budget_s: float) -> None:
        self._budget_s = budget_s
        self.cooldown_s = _COOLDOWN_FACTOR * budget_s
        self._accumulated_delay_s: defaultdict[int, float] = defaultdict(float)

    def get_timeout_s(self, worker_id: int, median_s: float) -> float:
        """Return the timeout from the start of a call whose median response time is `median_s`."""
        return _TOLERANCE_FACTOR * median_s + self._budget_s - self._accumulated_delay_s[worker_id]

    def record_response(self, worker_id: int, response_s: float, median_s: float) -> None:
        """Update the accumulated delay with a response that took `response_s`."""
        delay_s = self._accumulated_delay_s[worker_id] + response_s - _TOLERANCE_FACTOR * median_s
        self._accumulated_delay_s[worker_id] = max(delay_s, 0)

    def reset_budget(self, worker_id: int) -> None:
        """Clear the worker's accumulated delay."""
        self._accumulated_delay_s[worker_id] = 0
