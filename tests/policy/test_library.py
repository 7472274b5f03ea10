"""The examples of docs/library.md, run as they are written."""

import os
import re
import subprocess

import gymnasium
import numpy as np
import pytest

from omniloco_ray.policy.agent import Agent
from tests.support.clusters import BIN_DIRECTORY
from tests.support.paths import ROOT
from tests.support.training import read_metrics

PAGE = (ROOT / "docs/library.md").read_text()
SINGLE, VECTOR, MODULE = re.findall("```python\n(.*?)```", PAGE, re.S)


def test_ten_lines_run_the_student_through_an_episode():
    exec(SINGLE, names := {})
    assert len(SINGLE.splitlines()) <= 10 and not names["env"].unwrapped.world.running[0]
    assert names["env"].unwrapped.world.episode_steps[0] > 50


@pytest.mark.slow
def test_the_student_of_that_example_survives_and_follows_its_commands():
    # One episode may end in a fall, so the example's loop runs on a batch of them.
    agent = Agent("student")
    env = gymnasium.make_vec(
        "omniloco/Cassie-v0", 24, sensors=agent.sensors, settings=agent.settings
    )
    observations, _ = env.reset(seed=0)
    simulation = env.unwrapped.world
    commanded_m = simulation.commanded_distances_m.copy()
    covered_m = np.zeros(24)
    active = np.ones(24, bool)
    survival_count = 0
    while active.any():
        observations, _, terminated, truncated, _ = env.step(agent.act(observations))
        covered_m[active] = simulation.gaits["covered_m"][active]
        survival_count += (active & truncated).sum()
        active &= ~(terminated | truncated)
    assert survival_count >= 18 and covered_m.sum() > 0.6 * commanded_m.sum()


def test_the_teacher_drives_a_vector_environment_into_its_second_episodes():
    exec(VECTOR, names := {})
    simulation = names["env"].unwrapped.world
    assert np.mean(simulation.episode_steps == 49) > 0.7


def test_a_reset_robot_acts_as_a_new_agent_would_and_the_others_keep_their_state():
    used, new = Agent("blind"), Agent("blind")
    observations, _ = gymnasium.make_vec("omniloco_ray.sim.gym:omniloco/Cassie-v0", 2).reset(seed=1)
    used.act(observations)
    used.reset(np.array([True, False]))
    same = np.isclose(used.act(observations), new.act(observations)).all(axis=1)
    assert same.tolist() == [True, False]
    with pytest.raises(ValueError, match="sensors=\\('depth',\\)"):
        Agent("student").act(observations)


@pytest.mark.slow
def test_a_users_reward_and_terrain_train_on_ray(tmp_path):
    [command] = re.findall("```sh\n(.*?)```", PAGE, re.S)
    (tmp_path / "mine.py").write_text(MODULE)
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        command.strip() + " --workers 1", shell=True, cwd=tmp_path, env=environment, check=True
    )
    last = read_metrics(tmp_path / "runs/kerb/teacher")[-1]
    assert last["samples"] >= 50_000 and last["reward/mine:sway"] < 0 < last["level/mine:kerb"]
