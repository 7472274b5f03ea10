"""The student's response when vision fails."""

from contextlib import closing, contextmanager

import numpy as np
import pytest

from omniloco_robot.common.bundle import EncoderNetwork
from tests.support.runtime_harness import HarnessSnapshots, is_upright

FAULTS = "dead", "frozen encoder", "one camera", "two cameras", "frozen camera", "covered cameras"


@pytest.fixture(scope="module")
def student_snapshots(student_bundle):
    with closing(HarnessSnapshots(student_bundle, "pd")) as snapshots:
        yield snapshots


@contextmanager
def inject_fault(harness, fault):
    cassie = harness.robot.cassie
    frozen_images = cassie.capture_depth_images()
    frozen_embedding = harness.runner.embedding_receiver.latest.embedding

    def capture_faulty_images(capture=cassie.capture_depth_images):
        images = capture()
        if fault == "frozen camera":
            images[0] = frozen_images[0]
        elif fault == "covered cameras":
            images[:2] *= 0.05
        return images

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(cassie), "capture_depth_images", capture_faulty_images)
        patch.setattr(harness, "is_vision_alive", fault != "dead")
        if fault == "frozen encoder":
            patch.setattr(EncoderNetwork, "encode", lambda *_: frozen_embedding)
        unplugged = {"one camera": ["front"], "two cameras": ["front", "left"]}
        harness.apply_event(unplugged=unplugged.get(fault, []))
        yield
    harness.apply_event(unplugged=[])


def assert_vision_faded(steps, fault):
    weights = [step.metrics["sight"] for step in steps]
    # The student was trained with one camera missing, so it keeps the other three.
    assert weights[-1] == (fault in ("one camera", "frozen camera"))
    assert np.abs(np.diff(weights)).max() < 0.05


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_zeroes_the_command_until_the_sticks_have_been_centred(student_snapshots, fault):
    harness = student_snapshots.restore("walking")
    first_index = len(harness.steps) - 1
    assert harness.steps[-1].command.forward_m_s == pytest.approx(0.5)
    with inject_fault(harness, fault):
        harness.advance(0.66)
    assert_vision_faded(harness.steps[first_index:], fault)
    assert harness.steps[-1].command.forward_m_s == 0
    harness.advance(0.56 if harness.steps[-1].metrics["sight"] == 0 else 0.06)
    assert harness.steps[-1].metrics["sight"] == 1 and harness.steps[-1].command.forward_m_s == 0
    for forward in (0, 0.5):
        harness.apply_event(forward=forward)
        harness.advance(0.03)
    assert harness.steps[-1].command.forward_m_s > 0 and is_upright(harness.robot)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS[:4])
def test_the_robot_steps_in_place_during_a_fault_and_then_resumes(student_snapshots, fault):
    def measure_speed_m_s(settling_time_s):
        harness.advance(settling_time_s)
        start_x_m = harness.robot.cassie.qpos[0]
        harness.advance(0.75)
        assert is_upright(harness.robot)
        return (harness.robot.cassie.qpos[0] - start_x_m) / 0.75

    harness = student_snapshots.restore("walking")
    first_index = len(harness.steps)
    with inject_fault(harness, fault):
        assert abs(measure_speed_m_s(1.2)) < 0.15
    assert_vision_faded(harness.steps[first_index:], fault)
    assert abs(measure_speed_m_s(0.6)) < 0.15 and harness.steps[-1].metrics["sight"] == 1
    harness.apply_event(forward=0)
    harness.advance(0.05)
    harness.apply_event(forward=0.5)
    assert measure_speed_m_s(0.9) > 0.3
