"""DAgger's loss, rollouts and initialisation."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from omniloco_ray.learn.rollout import CurriculumState
from omniloco_ray.learn.trainer import Trainer, build_worker
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import StoredPolicy, get_weights
from omniloco_ray.policy.inference import InferencePolicy
from tests.support.training import compute_gradient, make_tiny_stage_spec, randomise_zero_weights


@pytest.fixture(scope="module", params=[("resnet", True), ("grid", True), ("grid", False)])
def sampled(request):
    """A worker's networks, and its second chunk with its totals."""
    encoder, shares_prior = request.param
    stage_spec = make_tiny_stage_spec(
        "student",
        learner={"precision": "fp32"},
        dagger={"teacher_share": 0},
        network={"depth_encoder": encoder},
    )
    start = randomise_zero_weights(stage_spec.build_policy())
    if not shares_prior:
        start.weights["blind.head.bias"] += 0.05
    worker = build_worker(replace(stage_spec, start=start), 1, 0, 0)
    assert worker.loss_module.shares_prior == shares_prior
    levels = np.ones(len(stage_spec.settings.terrain.mix))
    chunks = [worker.collector.collect(CurriculumState(0, levels, 1, 1)) for _ in range(2)]
    return worker.loss_module, *chunks[1]


def add_commands(batch, copies):
    commands = np.random.default_rng(0).uniform(-0.4, 0.4, (copies, 8, 3)).astype(np.float32)
    return batch | {"command": commands}


def test_the_replayed_loss_equals_the_error_seen_while_sampling(sampled):
    loss_module, batch, rollout_totals = sampled
    _, totals = compute_gradient(loss_module, add_commands(batch, 0), np.arange(8))
    assert totals["loss/action"] == pytest.approx(rollout_totals["action_squared_error"], rel=0.01)
    assert totals["loss/action"] > 0 and totals["loss/relabelled"] == 0


def test_copies_rerun_both_hidden_states_under_their_own_commands(sampled):
    loss_module, batch, _ = sampled
    batch = add_commands(batch, 2)
    expected = 0
    for commands in batch["command"]:
        student, teacher = (
            InferencePolicy(loss_module.policy, 8),
            InferencePolicy(loss_module.teacher, 8),
        )
        student.hidden_state, teacher.hidden_state = (
            torch.tensor(batch[name][0]) for name in ("hidden_state", "teacher_hidden_state")
        )
        for step, observation in enumerate(batch["observation"].copy()):
            observation[:, 35:38] = commands
            inputs = torch.tensor(batch["encoder_input"][step // 2]).float()
            student.embedding = loss_module.policy.encoder(inputs).detach()
            teacher.embedding = torch.tensor(batch["teacher_embedding"][step])
            actual, reference = (
                torch.distributions.Normal(
                    torch.tensor(inference_policy.act(observation)),
                    loss_module.teacher.log_std.exp(),
                )
                for inference_policy in (student, teacher)
            )
            expected += float(
                torch.distributions.kl_divergence(actual, reference)
                .mean(1)[batch["valid"][step]]
                .sum()
            )
    _, totals = compute_gradient(loss_module, batch, np.arange(8))
    assert totals["loss/relabelled"] == pytest.approx(expected / 2, rel=2e-3)


def test_no_frame_is_rendered_stored_or_encoded_again_for_a_copy():
    counts = {}
    for copies in (0, 5):
        trainer = Trainer(
            make_tiny_stage_spec("student", dagger={"relabelled_copies": copies}),
            LocalWorkerGroup,
            1,
        )
        env = trainer.worker_group.workers[0].collector.env
        encoded = []
        resnet = trainer.learner.loss_module.policy.encoder.resnet
        resnet.register_forward_hook(
            lambda _, inputs, __, sizes=encoded: sizes.append(len(inputs[0]))
        )
        env.get_depth_images = Mock(wraps=env.get_depth_images)
        metrics = trainer.iterate()
        stored = trainer.learner.replay.state_dict()["chunks"]["encoder_input"].shape
        counts[copies] = sum(encoded), env.get_depth_images.call_count, stored
        assert (metrics["loss/relabelled"] > 0) == (copies > 0)
    assert counts[0] == counts[5] == (8 * 5 * 4, 5, (8, 5, 4, 36, 64))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["grid", "resnet"])
def test_a_student_learns_its_teachers_embedding_from_depth(encoder):
    dagger = {"updates": 6, "minibatch_chunks": 16, "robots": 32, "chunk_steps": 2, "replay_mb": 20}
    flags = {
        "terrain": {"mix": {"ridges": 1}},
        "curriculum": {"start_level": 1},
        "episode": {"steps": 2},
        "network": {"depth_encoder": encoder},
    }
    trainer = Trainer(
        make_tiny_stage_spec("student", dagger=dagger | {"learning_rate": 2e-3}, **flags),
        LocalWorkerGroup,
        1,
    )
    losses = [trainer.iterate()["loss/embedding"] for _ in range(25)]
    assert np.mean(losses[-4:]) < 0.6 * np.mean(losses[:2])


def test_an_untrained_student_has_the_error_of_its_teacher_with_a_zero_embedding():
    metrics = Trainer(make_tiny_stage_spec("student"), LocalWorkerGroup, 1).iterate()
    assert metrics["action_squared_error"] == metrics["sightless_squared_error"] > 0


def test_a_student_can_keep_an_earlier_ones_encoder_under_a_new_teacher():
    stage_spec = make_tiny_stage_spec("student", dagger={"init_encoder_only": True})
    fresh = get_weights(stage_spec.build_policy())
    earlier = StoredPolicy(stage_spec.build_policy().spec, {k: w + 1 for k, w in fresh.items()})
    for name, weight in get_weights(replace(stage_spec, start=earlier).build_policy()).items():
        source = earlier.weights if name.startswith("encoder") else fresh
        np.testing.assert_array_equal(weight, source[name], name)


@pytest.mark.parametrize(("encoder_only", "level"), [(True, 0.9), (False, 0.4)])
def test_terrain_levels_come_with_the_differential_network(encoder_only, level):
    stage_spec = make_tiny_stage_spec("student", dagger={"init_encoder_only": encoder_only})
    teacher = replace(stage_spec.parent, training={"levels": {"stairs": 0.9}})
    earlier = replace(
        randomise_zero_weights(stage_spec.build_policy()), training={"levels": {"stairs": 0.4}}
    )
    trainer = Trainer(replace(stage_spec, parent=teacher, start=earlier), LocalWorkerGroup, 1)
    assert trainer.curriculum.levels["stairs"] == level


def test_dagger_trains_a_height_map_policy():
    stage_spec = replace(make_tiny_stage_spec("student"), sensor_override="height_map")
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    metrics = trainer.iterate()
    assert trainer.get_stored_policy().spec.sensor == "height_map"
    # Its encoder starts almost as the teacher's, whereas a depth encoder outputs zero.
    assert metrics["action_squared_error"] < 0.1 * metrics["sightless_squared_error"]
