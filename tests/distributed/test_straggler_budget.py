"""The delay that a slow worker may cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.distributed.straggler_budget import StragglerBudget


@given(st.floats(0.01, 5), st.floats(3.1, 50))
def test_a_steadily_slow_worker_delays_the_others_by_exactly_its_budget(median_s, slowdown):
    budget = StragglerBudget(2)
    for _ in range(100):
        budget.record_response(0, median_s, median_s)
    delay_s = 0
    while slowdown * median_s <= budget.get_timeout_s(0, median_s):
        budget.record_response(0, slowdown * median_s, median_s)
        delay_s += (slowdown - 3) * median_s
    assert delay_s + budget.get_timeout_s(0, median_s) - 3 * median_s == pytest.approx(2)
    assert budget.get_timeout_s(1, median_s) == pytest.approx(3 * median_s + 2)
