"""Script events, and their effect on the simulated robot's messages."""

from contextlib import closing

import pytest

from omniloco_ray.software_in_loop.lockstep import LockstepSimulation
from omniloco_ray.software_in_loop.script import Script, ScriptEvent
from omniloco_robot.common.schema import UserError
from tests.support.runtime_harness import make_scenario


def test_an_event_keeps_every_earlier_field_except_hang():
    earlier = ScriptEvent(seconds=1, mode="walk", forward=0.5, hang=True)
    merged = earlier.merge_event(ScriptEvent(seconds=2, forward=0))
    assert merged == ScriptEvent(seconds=2, mode="walk", forward=0)


def test_events_reach_the_runner_in_order_of_time(blind_bundle):
    script = Script(cue=[{"seconds": 0.03, "charge": 0.25}, {"seconds": 0.01, "charge": 0.5}])
    with closing(LockstepSimulation(blind_bundle, "pd", make_scenario("flat"), script)) as lockstep:
        charges = []
        for duration_s in (0.005, 0.02, 0.02):
            lockstep.advance(duration_s)
            charges.append(lockstep.runner.link.state.charge)
    assert charges == [1, 0.5, 0.25]


def test_unplugging_an_unknown_camera_is_an_error(student_bundle):
    script = Script(cue=[{"seconds": 1, "unplugged": ["top"]}])
    with pytest.raises(UserError, match=r"unplugs top.*front, back, left, right"):
        LockstepSimulation(student_bundle, "pd", make_scenario("flat"), script)
