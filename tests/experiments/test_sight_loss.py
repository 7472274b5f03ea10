"""A trial of the vision-loss experiment."""

import pytest

from experiments.sight_loss import Fault, Outcome, run_trial


@pytest.mark.slow
@pytest.mark.parametrize("fault", Fault)
def test_the_student_stays_upright_after_a_fault_on_level_ground(student_bundle, fault):
    assert run_trial(student_bundle, fault, (-1, -1), seed=0) is Outcome.UPRIGHT
