"""The hooks of docs/hooks.md, run as they are written."""

import os
import re
import subprocess
import sys
import tomllib
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import tomli_w
import torch

from omniloco_ray.cli import main
from omniloco_ray.config.loading import merge_settings
from omniloco_ray.evaluation.jobs import run_cell
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy import trust
from omniloco_ray.policy.agent import Agent
from omniloco_ray.policy.export import export_policy
from omniloco_ray.policy.files import read_policy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.schema import UserError
from tests.support.clusters import BIN_DIRECTORY
from tests.support.paths import ROOT
from tests.support.training import (
    TINY,
    make_tiny_stage_spec,
    randomise_zero_weights,
    read_metrics,
    weights_are_equal,
)

PAGE = (ROOT / "docs/hooks.md").read_text()
MODULE, SETTINGS, COMMANDS = re.findall("```\\w+\n(.*?)```", PAGE, re.S)
STAGES = ("blind", "teacher", "student")
VELOCITY = {"my_hooks:get_base_velocity": 3}


def merge_tables(first, second):
    return first | {
        key: merge_tables(first[key], value) if isinstance(first.get(key), dict) else value
        for key, value in second.items()
    }


def write_files(directory):
    (directory / "my_hooks.py").write_text(MODULE)
    settings = merge_tables(TINY, tomllib.loads(SETTINGS))
    (directory / "hooks.toml").write_text(tomli_w.dumps(settings))


@pytest.fixture(scope="module", autouse=True)
def directory(tmp_path_factory):
    write_files(path := tmp_path_factory.mktemp("hooks"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path)
        patch.setenv("OMNILOCO_HOOK_MODULES", "other, my_hooks")
        yield path
    sys.modules.pop("my_hooks", None)


def run_train(directory, stage, name, *flags):
    paths = ["--config", str(directory / "hooks.toml"), "--out", str(directory / name)]
    return main(["train", stage, *paths, "--workers", "0", *flags])


@pytest.fixture(scope="module")
def run(directory):
    assert run_train(directory, "all", "run", "--samples", "200") == 0
    return directory / "run"


def test_each_stage_trains_its_own_hooks(run):
    blind, teacher, student = (read_policy(str(run / stage)).weights for stage in STAGES)
    assert blind["blind.recurrent.weight_hh_l1"].shape == (3 * 64, 64)
    for weights in (teacher, student):
        name = "blind.recurrent.weight_hh_l1"
        np.testing.assert_array_equal(weights[name], blind[name])
    assert teacher["differential.observation_layer.weight"].shape == (64, 42)
    assert student["differential.observation_layer.weight"].shape == (64, 39)
    assert {"encoder.layers.0.weight", "differential.actor.recurrent.layer.bias"} < student.keys()
    for stage in STAGES:
        assert read_metrics(run / stage)[-1]["loss/my_hooks:compute_action_size"] > 0


@pytest.mark.parametrize("stage", STAGES)
def test_a_resumed_run_ends_with_the_same_weights(directory, run, stage):
    parents = {"teacher": "blind", "student": "teacher"}
    flags = [f"--{parents[stage]}", str(run / parents[stage])] if stage in parents else []
    for samples in ("1", "200"):
        assert run_train(directory, stage, stage, *flags, "--resume", "--samples", samples) == 0
    assert weights_are_equal(directory / stage / stage, run / stage)


@pytest.mark.parametrize("stage", STAGES)
def test_single_steps_equal_the_sequence_that_the_learner_runs(run, stage):
    policy = randomise_zero_weights(read_policy(str(run / stage)).build()).build()
    observations, embeddings = torch.randn(4, 3, 42), torch.randn(4, 3, 128)
    expected, _, _ = policy(observations, embeddings, policy.make_hidden_state(3))
    inference_policy = InferencePolicy(policy, 3)
    for step in range(4):
        inference_policy.embedding = embeddings[step]
        actual = inference_policy.act(observations[step].numpy())
        np.testing.assert_allclose(actual, expected[step].detach(), atol=1e-5)


def test_a_policy_with_extra_observations_runs_in_gymnasium_and_in_evaluation(run):
    agent = Agent(str(run / "teacher"))
    env = gymnasium.make("omniloco/Cassie-v0", sensors=agent.sensors, settings=agent.settings)
    observation, *_ = env.step(agent.act(env.reset(seed=0)[0]))
    expected = env.unwrapped.world.gaits["velocity"][0]
    assert expected.any() and env.observation_space.contains(observation)
    np.testing.assert_allclose(observation["proprioception"][39:], expected, rtol=1e-6)
    [record] = run_cell(read_policy(str(run / "teacher")), "flat", 1, 0, "fast")
    assert record["seconds"] > 0.5


def test_a_termination_is_a_fall_that_waits_for_the_grace_steps():
    settings = {
        "episode": {"extra_termination": "my_hooks:has_turned_away", "grace_steps": 20},
        "reward": {"fall": -1000},
    }
    env = gymnasium.make_vec("omniloco/Cassie-v0", 2, settings=settings)
    agent = Agent("blind")
    observations, _ = env.reset(seed=0)
    # The policy does not see the first robot's command, so its heading error grows quickly.
    env.unwrapped.set_command([[0, 0, 3, 0.9], [0, 0, 0, 0.9]])
    for step in range(1, 22):
        observations[:, -4:] = 0, 0, 0, 0.9
        observations, rewards, terminated, _, info = env.step(agent.act(observations))
        assert terminated.tolist() == [step == 21, False]
    assert info["ending"][0] == TerminationReason.USER and rewards[0] < -900 < rewards[1]


def test_a_loss_moves_the_actions():
    losses = {"extra_losses": {"my_hooks:compute_action_size": 1e4}}
    stage_spec = make_tiny_stage_spec("blind", learner=losses)
    start = randomise_zero_weights(stage_spec.build_policy())
    trainer = Trainer(replace(stage_spec, start=start), LocalWorkerGroup, 1)
    sizes = [trainer.iterate()["loss/my_hooks:compute_action_size"] for _ in range(4)]
    assert sizes[-1] < 0.5 * sizes[0]


def test_a_policy_file_imports_no_module_that_the_user_has_not_named(run, monkeypatch, capsys):
    monkeypatch.setattr(trust, "_modules_in_settings", set())
    monkeypatch.delenv("OMNILOCO_HOOK_MODULES")
    monkeypatch.delitem(sys.modules, "my_hooks")
    read_policy(str(run / "blind")).build()
    for stage in ("teacher", "student"):
        assert main(["eval", str(run / stage), "--workers", "0"]) == 2
        assert "OMNILOCO_HOOK_MODULES" in capsys.readouterr().err
    assert "my_hooks" not in sys.modules


@pytest.mark.parametrize(
    ("stage", "flags", "message"),
    [
        ("blind", {"network": {"core": "rnn"}}, "Choose from lstm, gru"),
        ("blind", {"network": {"core": "torch.nn:Linear"}}, "with `hidden_state_size`"),
        ("teacher", {"network": {"encoder": "my_hooks:FlatDepthEncoder"}}, "is 'height_map'"),
        ("blind", {"extra_observations": {"my_hooks:get_base_velocity": 2}}, r"shape \(16, 2\)"),
        ("blind", {"episode": {"extra_termination": "my_hooks:get_base_velocity"}}, r"\(16, 3\)"),
        ("blind", {"episode": {"extra_termination": "tilt"}}, "Name your own as module:function"),
        ("blind", {"learner": {"extra_losses": {"builtins:len": 1}}}, "it returned int"),
    ],
)
def test_a_hook_that_breaks_its_contract_is_named(stage, flags, message):
    stage_spec = make_tiny_stage_spec(stage, **flags)
    with pytest.raises(UserError, match=message):
        stage_spec.check_policies()
        Trainer(stage_spec, LocalWorkerGroup, 1).iterate()


def test_a_stage_must_keep_the_observations_and_hooks_of_its_policies(run, tmp_path):
    blind_spec = make_tiny_stage_spec("blind", extra_observations=VELOCITY)
    blind = randomise_zero_weights(blind_spec.build_policy())
    teacher_spec = replace(make_tiny_stage_spec("teacher"), parent=blind)
    with pytest.raises(UserError, match="the blind prior's"):
        teacher_spec.check_policies()
    settings = merge_settings(teacher_spec.settings, {"extra_observations": VELOCITY}, "", tmp_path)
    assert replace(teacher_spec, settings=settings).build_policy().blind.input_size == 42
    with pytest.raises(UserError, match="has the core, encoder and extra observations"):
        replace(blind_spec, start=read_policy(str(run / "blind"))).check_policies()


@pytest.mark.slow
def test_the_runtime_refuses_a_bundle_with_extra_observations(tmp_path):
    stage_spec = make_tiny_stage_spec("blind", extra_observations=VELOCITY)
    bundle = export_policy(randomise_zero_weights(stage_spec.build_policy()).build(), tmp_path)
    assert len(bundle.manifest.test_vectors[0].observation) == 42
    with pytest.raises(UserError, match="cassie with extra observations"):
        Bundle(tmp_path)


@pytest.mark.slow
def test_the_pages_commands_train_on_ray_and_export(tmp_path):
    write_files(tmp_path)
    environment = os.environ | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    # Smaller than on the page, and with the checkout still on the path.
    commands = COMMANDS.replace("5000", "200 --workers 1").replace("=. ", "=.:$PYTHONPATH ")
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)
    bundle = Bundle(tmp_path / "bundle")
    bundle.load_policy_network()
    assert bundle.manifest.memory_size == 2 * 64 + 128
