"""Count falls when `vision` is killed, or a camera is unplugged, midway along a staircase.

python -m experiments.sight_loss BUNDLE
"""

import argparse
from collections import Counter
from contextlib import closing
from enum import StrEnum

import numpy as np

from omniloco_ray.evaluation.courses import sample_flight_scenario
from omniloco_ray.software_in_loop.lockstep import LockstepSimulation
from omniloco_ray.software_in_loop.script import ARM_AND_WALK, ScriptEvent
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.console import print_table
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.schema import expand_user_path
from omniloco_robot.control.safety import Mode

# The range of x on the `flight` course in which the fault is injected.
_SECTIONS_M = {"ascending": (1.6, 3.1), "descending": (5.8, 7.3)}
_OUTAGE_S = 5
_APPROACH_TIMEOUT_S = 30
_MIN_PELVIS_HEIGHT_M = 0.4


class Fault(StrEnum):
    """The injected failure."""

    VISION_KILLED = "vision killed"
    CAMERA_UNPLUGGED = "front camera unplugged"


class Outcome(StrEnum):
    """The robot's state at the end of a trial."""

    UPRIGHT = "upright"
    FELL = "fell"
    NOT_REACHED = "section not reached"


def run_trial(bundle: Bundle, fault: Fault, x_range_m: tuple[float, float], seed: int) -> Outcome:
    """Walk to a random x in `x_range_m`, then run for 5 s with `fault`."""
    rng = np.random.default_rng(seed)
    fault_x_m = rng.uniform(*x_range_m)
    scenario = sample_flight_scenario(rng)
    with closing(LockstepSimulation(bundle, "pd", scenario, ARM_AND_WALK, seed)) as lockstep:
        qpos = lockstep.robot.cassie.qpos
        supervisor = lockstep.runner.supervisor
        lockstep.advance(2)
        while qpos[0] < fault_x_m:
            lockstep.advance(POLICY_STEP_S)
            if supervisor.mode is not Mode.WALKING or lockstep.clock.time_s > _APPROACH_TIMEOUT_S:
                return Outcome.NOT_REACHED
        if fault is Fault.VISION_KILLED:
            lockstep.is_vision_alive = False
        else:
            lockstep.robot.apply_event(ScriptEvent(seconds=0, unplugged=("front",)))
        lockstep.advance(_OUTAGE_S)
        boxes = scenario.terrain.boxes
        ground_m = boxes[(boxes[:, 0] <= qpos[0]) & (qpos[0] < boxes[:, 1]), 4].max(initial=0)
        is_upright = supervisor.mode is Mode.WALKING and qpos[2] - ground_m > _MIN_PELVIS_HEIGHT_M
        return Outcome.UPRIGHT if is_upright else Outcome.FELL


def main() -> None:
    """Print the outcomes for each fault and section."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=expand_user_path, help="an exported student")
    parser.add_argument("--tries", type=int, default=10, help="per fault and section")
    arguments = parser.parse_args()
    bundle = Bundle(arguments.bundle)
    rows = []
    for fault in Fault:
        for section, x_range_m in _SECTIONS_M.items():
            counts = Counter(
                run_trial(bundle, fault, x_range_m, seed) for seed in range(arguments.tries)
            )
            rows.append([fault.value, section, *(str(counts[outcome]) for outcome in Outcome)])
    header = ["Fault", "Section", *(outcome.capitalize() for outcome in Outcome)]
    print_table("Vision loss", f"Trials, each with {_OUTAGE_S} s of the fault.", header, rows, 2)


if __name__ == "__main__":
    main()
