"""The policy's networks and their mirror symmetry."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from omniloco_ray.config.loading import load_config
from omniloco_ray.policy.files import StoredPolicy, load_policy, read_policy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.policy.mirror import mirror_action, mirror_map, mirror_observation
from omniloco_robot.common.schema import UserError
from tests.robots.example import EXAMPLE
from tests.support.environments import make_box_terrain, make_env
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights

STAGES = ("blind", "teacher", "student")


@pytest.mark.parametrize(
    ("mirror", "shape"),
    [(mirror_observation, (39,)), (mirror_action, (10,)), (mirror_map, (60, 40))],
)
def test_mirroring_twice_is_the_identity(mirror, shape):
    values = torch.randn(3, *shape, generator=torch.manual_seed(0))
    assert not torch.equal(mirror(values), values)
    assert torch.equal(mirror(mirror(values)), values)


def test_the_paper_preset_builds_the_papers_layer_sizes():
    network = load_config("paper")["teacher"].network.model_dump()
    shapes = {
        n: tuple(w.shape)
        for n, w in make_tiny_stage_spec("teacher", network=network)
        .build_policy()
        .named_parameters()
    }
    assert shapes["encoder.hidden.weight"] == (256, 2400)
    assert shapes["encoder.output.weight"] == (128, 256)
    assert shapes["blind.lstm.weight_hh_l1"] == (4 * 64, 64)
    assert shapes["differential.observation_layer.weight"] == (64, 39)
    assert shapes["differential.actor.lstm.weight_ih_l0"] == (4 * 128, 64 + 128 + 10)


def test_a_new_teacher_acts_exactly_as_its_blind_policy():
    env = make_env(make_box_terrain((0.3, 1, -1, 1, 0.2)), [(0.5, 0, 0, 0.9)])
    blind, teacher = (
        InferencePolicy(load_policy("blind"), 1),
        InferencePolicy(make_tiny_stage_spec("teacher").build_policy(), 1),
    )
    for step in range(10):
        teacher.update_embedding(env, step)
        observation = env.get_observations()
        np.testing.assert_array_equal(teacher.act(observation), action := blind.act(observation))
        env.step(action)


@pytest.mark.parametrize("stage", STAGES)
def test_a_policy_file_alone_rebuilds_a_policy_that_steps_as_it_runs_sequences(stage, tmp_path):
    original = randomise_zero_weights(make_tiny_stage_spec(stage).build_policy())
    original.save(tmp_path / "policy.safetensors")
    loaded, torch_policy = load_policy(str(tmp_path)), original.build()
    observations, embeddings = torch.randn(6, 3, 39), torch.randn(6, 3, 128)
    with torch.no_grad():
        expected, _, _ = torch_policy(observations, embeddings, torch_policy.make_hidden_state(3))
    inference_policy = InferencePolicy(loaded, 3)
    for step in range(6):
        inference_policy.embedding = embeddings[step]
        np.testing.assert_allclose(
            inference_policy.act(observations[step].numpy()), expected[step], atol=1e-5
        )
    inference_policy.reset_hidden_state(np.array([False, True, False]))
    assert inference_policy.hidden_state.any(dim=1).tolist() == [True, False, True]


def test_sizes_and_normaliser_come_from_the_robot_in_the_spec(tmp_path):
    robot = replace(
        EXAMPLE,
        name="other",
        motors=EXAMPLE.motors[2:6] + EXAMPLE.motors[8:],
        observation_centre=(1.0,) * 27,
        observation_std=(2.0,) * 27,
    )
    stage_spec = replace(make_tiny_stage_spec("blind"), robot=robot)
    stored = randomise_zero_weights(stage_spec.build_policy())
    stored.save(tmp_path / "policy.safetensors")
    policy = load_policy(str(tmp_path))
    assert policy.robot == robot
    with pytest.raises(UserError, match="--init is for the robot 'cassie'"):
        replace(stage_spec, start=read_policy("blind")).check_policies()
    assert InferencePolicy(policy, 3).act(np.zeros((3, 27), np.float32)).shape == (3, 8)
    assert policy.normaliser(torch.full((27,), 5.0)).tolist() == [2] * 27
    assert mirror_action(torch.arange(8.0), robot).abs().tolist() == [4, 5, 6, 7, 0, 1, 2, 3]
    tree = stored.to_state_dict()
    tree["spec"]["robot"] = "other"
    with pytest.raises(UserError, match="unknown robot 'other'; expected one of cassie"):
        StoredPolicy.from_state_dict(tree, "policy")
