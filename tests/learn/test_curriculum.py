"""Episode outcomes and terrain levels."""

import numpy as np
import pytest

from omniloco_ray.config.settings import CurriculumSettings
from omniloco_ray.learn.curriculum import Curriculum, classify_episodes
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.terrain import Objective, Terrain
from tests.support.environments import make_env


def test_only_crossing_obstacles_raises_a_level():
    env = make_env(
        Terrain(np.array([[1, 2, -9, 9, 0.2]])), [(0.5, 0, 0, 0.9)] * 4 + [(0, 0, 0.3, 0.9)]
    )
    # One climbs, one stops at the edge, one walks along it, one falls, and one only turns.
    records = env.batch.envs
    records["gait"]["covered_m"] = [4, 0.9, 4, 4, 0]
    records["gait"]["crossings"] = [2, 0, 0, 2, 0]
    records["episode"]["termination_reason"] = TerminationReason.TIME_LIMIT
    records["episode"]["termination_reason"][3] = TerminationReason.TILT
    passed, failed = classify_episodes(env, ~env.running)
    assert passed.tolist() == [1, 0, 0, 0, 0] and failed.tolist() == [0, 1, 0, 1, 0]

    curriculum = Curriculum(
        CurriculumSettings(pass_share=0.5, step=0.01), ["a", "b", "c"], {"c": 0.995}
    )
    curriculum.update(
        {"passed/a": 3, "failed/a": 1, "passed/b": 0, "failed/b": 2, "passed/c": 9, "failed/c": 0}
    )
    assert curriculum.levels == pytest.approx({"a": 0.11, "b": 0.09, "c": 1})


@pytest.mark.parametrize(
    ("objective", "expected_passed", "expected_failed"),
    [
        (Objective.CROSSING, [0, 0, 0], [0, 1, 1]),
        (Objective.PROGRESS, [1, 0, 0], [0, 1, 1]),
        (Objective.SURVIVAL, [1, 1, 0], [0, 0, 1]),
    ],
)
def test_the_objective_decides_what_passes(objective, expected_passed, expected_failed):
    terrain = Terrain(np.array([[1, 2, -9, 9, 0.2]]), objective=objective)
    env = make_env(terrain, [(0.5, 0, 0, 0.9)] * 3)
    # One walks without a change of level, one stops, and one falls.
    env.batch.envs["gait"]["covered_m"] = [4, 0.9, 4]
    reasons = [TerminationReason.TIME_LIMIT] * 2 + [TerminationReason.TILT]
    env.batch.envs["episode"]["termination_reason"] = reasons
    passed, failed = classify_episodes(env, ~env.running)
    assert (passed.tolist(), failed.tolist()) == (expected_passed, expected_failed)
