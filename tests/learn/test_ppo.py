"""PPO's advantages, rollouts and updates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.learn.ppo_rollout import compute_gae
from omniloco_ray.learn.rollout import CurriculumState
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.trainer import Trainer, build_worker
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import read_policy
from omniloco_ray.policy.mirror import mirror_action, mirror_map, mirror_observation
from omniloco_ray.sim.kernels.privileged import get_predicted_columns
from omniloco_ray.sim.terminations import TerminationReason
from omniloco_robot.common.schema import UserError
from tests.support.environments import make_env
from tests.support.training import compute_gradient, make_tiny_stage_spec, randomise_zero_weights

FP32 = {"precision": "fp32"}


def make_worker(stage, **flags):
    stage_spec = make_tiny_stage_spec(stage, **({"learner": FP32} | flags))
    return build_worker(
        replace(stage_spec, start=randomise_zero_weights(stage_spec.build_policy())), 1, 0, 0
    )


def collect_chunk(worker):
    terrain_count = len(worker.collector.settings.terrain.mix)
    return worker.collector.collect(CurriculumState(0, np.ones(terrain_count), 1, 1))


@given(st.integers(0, 2**32), st.integers(1, 12), st.booleans())
def test_returns_are_discounted_sums_that_bootstrap_unless_the_robot_fell(seed, length, terminated):
    rng, steps = np.random.default_rng(seed), np.arange(12)[:, None]
    rewards, values = rng.normal(size=(12, 1)), rng.normal(size=(13, 1))
    advantages = compute_gae(
        rewards, values, steps < length, terminated & (steps >= length - 1), 0.9, 1
    )
    terms = [*rewards[:length, 0], 0 if terminated else values[length, 0]]
    expected = [sum(0.9**k * term for k, term in enumerate(terms[t:])) for t in range(length)]
    np.testing.assert_allclose((advantages + values[:-1])[:length, 0], expected, atol=1e-9)
    assert not advantages[length:].any()


def test_a_time_limit_bootstraps_from_the_last_state_and_not_the_next_episode():
    worker = make_worker(
        "blind", episode={"steps": 7}, randomisation={"strength": 0}, reward={"fall": 0}
    )
    batch, _ = collect_chunk(worker)
    env = worker.collector.env
    assert batch["valid"].sum(axis=0).tolist() == [7] * 16
    assert (env.termination_reasons == TerminationReason.TIME_LIMIT).all()
    with torch.no_grad():
        state = (
            torch.from_numpy(env.get_observations()),
            torch.from_numpy(env.get_privileged_observations()),
        )
        last_value = worker.loss_module.compute_value(*state, torch.zeros(16, 0)).numpy()
    rewards = []
    replica = make_worker(
        "blind", episode={"steps": 7}, randomisation={"strength": 0}, reward={"fall": 0}
    )
    step = replica.collector.env.step
    replica.collector.env.step = lambda action: rewards.append(step(action)) or rewards[-1].copy()
    collect_chunk(replica)
    np.testing.assert_allclose(batch["return"][6], 0.02 * rewards[6] + 0.98 * last_value, atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "flags"),
    [
        ("blind", {}),
        ("teacher", {}),
        ("teacher", {"ppo": {"encoder_learning_share": 1}, "network": {"blind_prior": False}}),
    ],
)
def test_the_learners_first_pass_reproduces_the_workers_log_probabilities(stage, flags):
    worker = make_worker(stage, **flags)
    reset_count = 0
    for _ in range(7):
        batch, _ = collect_chunk(worker)
        is_new = worker.collector.env.episode_steps <= 10
        reset_count += is_new.sum()
        assert (batch["hidden_state"][0].any(axis=1) == ~is_new).all()
        _, totals = compute_gradient(worker.loss_module, batch, np.arange(16))
        assert abs(totals["kl"]) / totals["steps"] < 1e-7
    assert reset_count > 32


def test_the_default_precision_moves_the_policy_far_less_than_an_update():
    worker = make_worker("teacher", learner={"precision": "auto"})
    collect_chunk(worker)
    _, totals = compute_gradient(worker.loss_module, collect_chunk(worker)[0], np.arange(16))
    assert abs(totals["kl"]) / totals["steps"] < 0.001


def test_mirror_targets_are_the_policys_actions_in_the_mirrored_episode():
    worker = make_worker(
        "teacher",
        ppo={"encoder_learning_share": 1, "mirror_share": 0.25},
        episode={"steps": 10_000},
    )
    batches = [collect_chunk(worker)[0] for _ in range(2)]
    observations, maps, targets = (
        torch.from_numpy(np.concatenate([batch[name][:, :4] for batch in batches]))
        for name in ("observation", "encoder_input", "mirrored_mean")
    )
    policy = worker.loss_module.policy
    with torch.no_grad():
        embeddings = policy.encoder(mirror_map(maps)).repeat_interleave(2, 0)
        actions, _, _ = policy(
            mirror_observation(observations), embeddings, policy.make_hidden_state(4)
        )
    np.testing.assert_allclose(targets, mirror_action(actions), atol=1e-5)
    assert batches[0]["mirror_weight"].tolist() == [[4] * 4 + [0] * 12]


def test_a_diverged_robot_is_counted_and_reaches_no_gradient():
    worker = make_worker("teacher", episode={"steps": 10_000})
    collect_chunk(worker)
    env = worker.collector.env
    step = env.step

    def step_with_nan(actions):
        # A real NaN arises inside a step, so no sensor reads it first.
        env.step = step
        env.batch.envs["robot"]["speeds"][3, 2] = np.nan
        return step(actions)

    env.step = step_with_nan
    batch, totals = collect_chunk(worker)
    assert totals["diverged"] == 1 and not batch["valid"][:, 3].any()
    assert all(np.isfinite(array).all() for array in batch.values())
    with_diverged, _ = compute_gradient(worker.loss_module, batch, np.arange(16))
    without_diverged, _ = compute_gradient(worker.loss_module, batch, np.delete(np.arange(16), 3))
    np.testing.assert_allclose(with_diverged, without_diverged, atol=1e-4)


@pytest.mark.parametrize("stage", ["teacher", "student"])
def test_the_blind_policy_and_its_normaliser_stay_bit_identical(stage):
    stage_spec = make_tiny_stage_spec(stage)
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    before = trainer.get_stored_policy().weights
    for _ in range(3):
        trainer.iterate()
    after, blind = (
        trainer.get_stored_policy().weights,
        make_tiny_stage_spec("teacher").parent.build().state_dict(),
    )
    for name, weight in blind.items():
        if name != "log_std":
            assert after[name].tobytes() == weight.numpy().tobytes()
    assert not np.array_equal(
        before["differential.observation_layer.weight"],
        after["differential.observation_layer.weight"],
    )


def test_an_update_moves_the_mean_towards_the_advantaged_actions():
    trainer = Trainer(make_tiny_stage_spec("blind", learner=FP32), LocalWorkerGroup, 1)
    batch, _ = collect_chunk(trainer.worker_group.workers[0])
    batch["advantage"] = batch["action"][..., 2] - batch["action"][..., 4]
    trainer.learner.learn({0: batch}, trainer.worker_group, 0)
    bias = trainer.learner.loss_module.policy.blind.head.bias
    assert bias[2] > 0 > bias[4]


def test_the_minimum_std_raises_only_the_motors_whose_noise_is_below_it():
    stage_spec = make_tiny_stage_spec(
        "blind", ppo={"min_deviation_rad": 0.1, "learn_deviation": False}
    )
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    log_std = trainer.learner.loss_module.policy.log_std
    log_std[3] = np.log(0.001)
    trainer.iterate()
    np.testing.assert_allclose(log_std.exp(), np.where(np.arange(10) == 3, 0.1, 0.2), rtol=1e-5)


def test_the_heading_that_the_actor_predicts_is_the_integrated_yaw_rate_error():
    env = make_env(commands=[(0, 0, 0.3, 0.9)])
    for _ in range(10):
        env.step(np.zeros((1, 10)))
    [[column]] = [part for part in get_predicted_columns(env.robot, True) if len(part) == 1]
    assert env.get_privileged_observations()[0, column] / 5 == pytest.approx(-0.3 * 0.2, abs=0.005)


@pytest.mark.parametrize("bad_value", [np.nan, np.inf])
def test_a_non_finite_gradient_stops_training_and_changes_no_state(bad_value):
    trainer = Trainer(make_tiny_stage_spec("blind", learner=FP32), LocalWorkerGroup, 1)
    trainer.iterate()
    expected = trainer.learner.state_dict()
    batch, _ = collect_chunk(trainer.worker_group.workers[0])
    batch["return"][0] = bad_value
    with pytest.raises(UserError, match="gradient is no longer finite"):
        trainer.learner.learn({0: batch}, trainer.worker_group, 0)
    np.testing.assert_equal(trainer.learner.state_dict(), expected)


@pytest.mark.parametrize("encoder_learning_share", [0, 1])
def test_ppo_fine_tunes_a_depth_policy_and_resumes_as_ppo(tmp_path, encoder_learning_share):
    # An odd chunk length is not a multiple of the cameras' period.
    ppo = {"robots": 4, "chunk_steps": 5, "encoder_learning_share": encoder_learning_share}
    student_spec = make_tiny_stage_spec("student", learner=FP32, ppo=ppo)
    start = randomise_zero_weights(student_spec.build_policy())
    stage_spec = replace(student_spec, parent=None, start=start, algorithm_override="ppo")
    stage_spec.check_policies()
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    [worker] = trainer.worker_group.workers
    _, totals = compute_gradient(worker.loss_module, collect_chunk(worker)[0], np.arange(4))
    assert abs(totals["kl"]) / totals["steps"] < 1e-7
    metrics = trainer.iterate()
    assert metrics["loss/value"] > 0 and metrics["loss/mirror"] == 0

    directory = StageDirectory(tmp_path, "student")
    directory.path.mkdir()
    directory.save(trainer)
    policy = read_policy(str(directory.path), "student")
    changed = {n.split(".")[0] for n, w in policy.weights.items() if (w != start.weights[n]).any()}
    assert policy.spec.sensor == "depth"
    assert changed == {"log_std", "differential", *["encoder"] * encoder_learning_share}
    resumed_spec, state = directory.load_last_checkpoint(stage_spec.settings)
    resumed = Trainer(resumed_spec, LocalWorkerGroup, 1, state)
    assert resumed.iterate()["loss/policy"] == trainer.iterate()["loss/policy"]


def test_a_checkpoint_does_not_depend_on_the_order_of_its_parameters():
    stage_spec = make_tiny_stage_spec("blind")
    trainer = Trainer(stage_spec, LocalWorkerGroup, 1)
    trainer.iterate()
    state = trainer.state_dict()
    learner = state["learner"]
    optimiser = learner["optimiser"]
    for tree, key in ((learner, "weights"), (optimiser, "momentum"), (optimiser, "variance")):
        tree[key] = dict(reversed(tree[key].items()))
    resumed = Trainer(stage_spec, LocalWorkerGroup, 1, state)
    assert resumed.iterate()["loss/value"] == trainer.iterate()["loss/value"]
    np.testing.assert_equal(resumed.learner.state_dict(), trainer.learner.state_dict())
    del learner["weights"]["policy.log_std"]
    with pytest.raises(UserError, match=r"no parameter policy\.log_std of shape \(10,\)"):
        Trainer(stage_spec, LocalWorkerGroup, 1, state)
