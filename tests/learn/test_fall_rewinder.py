"""Retries after a fall."""

from itertools import pairwise

import numpy as np
import pytest

from omniloco_ray.learn.rollout import CurriculumState
from omniloco_ray.learn.trainer import build_worker
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_ray.sim.terrain import Terrain
from tests.support.environments import make_env
from tests.support.training import make_tiny_stage_spec

FLAT = CurriculumState(0, np.ones(1), 1, 1)


def get_reasons(env):
    """Return the writable termination reasons."""
    return env.batch.envs["episode"]["termination_reason"]


def make_collector(retries, rewind_steps=(50, 50)):
    stage_spec = make_tiny_stage_spec(
        "teacher",
        ppo={"retries": retries, "rewind_steps": rewind_steps, "deviation_rad": 0.01},
        episode={"steps": 10**6},
        terrain={"mix": {"flat": 1}},
    )
    return build_worker(stage_spec, 1, 0, 0).collector


def test_a_rewound_robot_repeats_its_steps_exactly_even_among_other_boxes():
    # More boxes than the nearby partition holds, so that a stale partition would show.
    pads = Terrain(np.array([[x, x + 0.5, -3, 3, 0.01] for x in range(-9, 9)], float))
    env = make_env(pads, [(0.5, 0, 0, 0.9)] * 2)
    action = np.zeros((2, 10))
    initial_states = env.get_episode_states()
    first = [(env.step(action)[0], env.get_height_maps()[0]) for _ in range(5)]
    env.batch.envs["robot"]["position"][0, 0] += 7
    env.step(action)
    get_reasons(env)[0] = TerminationReason.TILT
    env.resume_episodes(np.array([True, False]), initial_states[:1])
    for reward, height_map in first:
        assert env.step(action)[0] == reward
        np.testing.assert_array_equal(env.get_height_maps()[0], height_map)
    assert env.episode_steps.tolist() == [5, 11]


@pytest.mark.parametrize("retries", [1, 3])
def test_a_fall_is_retried_from_over_a_second_before_and_then_a_new_episode_begins(retries):
    collector = make_collector(retries)
    hidden_states = [collector.collect(FLAT)[0]["hidden_state"][0, 0] for _ in range(10)]
    get_reasons(collector.env)[0] = TerminationReason.TILT
    for _ in range(retries):
        # The fall came in the chunk from step 90, and each retry lasts until 25 steps after it.
        for step in range(40, 130, 10):
            batch, totals = collector.collect(FLAT)
            assert collector.env.episode_steps[0] == step + 10
            assert totals["retry_share"] / totals["steps"] == 1 / 16
            if step == 40:
                np.testing.assert_array_equal(batch["hidden_state"][0, 0], hidden_states[4])
    batch, totals = collector.collect(FLAT)
    assert collector.env.episode_steps[0] == 10 and not batch["hidden_state"][0, 0].any()
    assert totals["retry_share"] == 0 and collector.env.episode_steps[1] == 110 + 90 * retries


def test_retries_start_in_turn_at_each_chunk_of_the_range():
    collector = make_collector(4, rewind_steps=(20, 40))
    for _ in range(10):
        collector.collect(FLAT)
    get_reasons(collector.env)[0] = TerminationReason.TILT
    steps = [100]
    while steps[-1] != 10:
        collector.collect(FLAT)
        steps.append(collector.env.episode_steps[0])
    assert [now - 10 for last, now in pairwise(steps) if now < last] == [50, 70, 60, 50, 0]


def test_a_retry_never_reaches_into_the_episode_before_and_its_end_is_not_counted():
    collector = make_collector(2)
    collector._elapsed_steps = 10**7
    for _ in range(8):
        collector.collect(FLAT)
    get_reasons(collector.env)[0] = TerminationReason.TIME_LIMIT
    step = collector.env.step

    def step_and_fall(action):
        reward = step(action)
        get_reasons(collector.env)[0] = (
            TerminationReason.TILT
            if collector.env.episode_steps[0] >= 15
            else TerminationReason.RUNNING
        )
        return reward

    collector.env.step = step_and_fall
    outcomes = [
        (collector.collect(FLAT)[1]["episodes"], collector.env.episode_steps[0]) for _ in range(8)
    ]
    assert outcomes == [(0, 10), (1, 15), (0, 10), (0, 15), (0, 10), (0, 15), (0, 10), (1, 15)]


def test_active_retries_survive_a_checkpoint():
    original = make_collector(2)
    restored = make_collector(2)
    for _ in range(7):
        original.collect(FLAT)
    get_reasons(original.env)[:3] = TerminationReason.TILT
    original.collect(FLAT)
    restored.load_state_dict(original.state_dict())
    for _ in range(20):
        np.testing.assert_array_equal(
            *(collector.collect(FLAT)[0]["observation"] for collector in (original, restored))
        )
