"""Cassie's MuJoCo model against the laboratory's, and the reduced model against MuJoCo."""

import mujoco
import numpy as np
import pytest

from omniloco_ray.policy.agent import Agent
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.mujoco_model import build_robot_spec
from omniloco_ray.sim.reduced_model import get_reduced_model
from tests.support.environments import (
    SIMULATORS,
    compile_model,
    make_env,
    make_flat_env,
    set_robot_state,
)


def compute_world_inertia(model, data, name):
    axes = data.body(name).ximat.reshape(3, 3)
    return axes @ np.diag(model.body(name).inertia) @ axes.T


def compute_capsule_ends(model, data, geom):
    half_axis = model.geom_size[geom, 1] * data.geom_xmat[geom].reshape(3, 3)[:, 2]
    return np.sort([data.geom_xpos[geom] - half_axis, data.geom_xpos[geom] + half_axis], axis=0)


@pytest.mark.parametrize("seed", range(3))
def test_masses_and_kinematics_match_the_laboratorys_model(lab_files, seed):
    lab_model = mujoco.MjModel.from_xml_path(str(lab_files / "lab-model.xml"))
    model, data = compile_model(build_robot_spec(CASSIE))
    lab_data, rng = mujoco.MjData(lab_model), np.random.default_rng(seed)
    assert (model.nq, model.nv, model.nbody) == (lab_model.nq, lab_model.nv, lab_model.nbody)
    for joint in map(model.joint, range(1, model.njnt)):
        lab_joint = lab_model.joint(joint.name)
        np.testing.assert_allclose(joint.range, lab_joint.range)
        np.testing.assert_allclose(joint.damping, lab_joint.damping)
        np.testing.assert_allclose(joint.armature, lab_joint.armature)
        if "achilles" not in joint.name:
            data.joint(joint.name).qpos = lab_data.joint(joint.name).qpos = rng.uniform(-2, 2)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_kinematics(lab_model, lab_data)
    for name in CASSIE.links_by_name:
        lab_name = "cassie-pelvis" if name == "pelvis" else name
        assert model.body(name).mass == pytest.approx(lab_model.body(lab_name).mass)
        np.testing.assert_allclose(data.body(name).xpos, lab_data.body(lab_name).xpos, atol=1e-5)
        # A rod on a ball joint has no zero angle to share.
        if "achilles" in name:
            np.testing.assert_allclose(
                model.body(name).inertia, lab_model.body(name).inertia, atol=1e-7
            )
            continue
        # The laboratory's right hip is 0.2 mm off the mirror image of its left one.
        np.testing.assert_allclose(data.body(name).xipos, lab_data.body(lab_name).xipos, atol=3e-4)
        inertias = (
            compute_world_inertia(model, data, name),
            compute_world_inertia(lab_model, lab_data, lab_name),
        )
        np.testing.assert_allclose(*inertias, atol=2e-5)
        if name.endswith(("hip-pitch", "shin", "tarsus", "plantar-rod", "foot")):
            geom, lab_geom = model.geom(name).id, lab_model.body(name).geomadr[0]
            assert model.geom_size[geom, 0] == lab_model.geom_size[lab_geom, 0]
            ends = (
                compute_capsule_ends(model, data, geom),
                compute_capsule_ends(lab_model, lab_data, lab_geom),
            )
            np.testing.assert_allclose(*ends, atol=1e-5)
    achilles, plantar = CASSIE.loop_closures[:2]
    np.testing.assert_allclose(lab_model.eq_data[0, 3:6], plantar.anchor_m, atol=1e-5)
    np.testing.assert_allclose(lab_model.eq_data[1, 3:6], achilles.anchor_m, atol=1e-5)


def test_the_standing_robot_has_the_published_mass_and_centre():
    model, data = compile_model(build_robot_spec(CASSIE))
    assert model.body_subtreemass[1] == pytest.approx(33.312)
    np.testing.assert_allclose(data.subtree_com[1], [-0.0175, 0.0001, 0.8815], atol=3e-4)


def test_link_merging_keeps_the_mass_centre_and_inertia_of_a_randomised_robot():
    env = make_flat_env(1)
    links, robot = env.batch.envs["links"][0], env.robot_states[0]
    assert np.ptp(links["mass_kg"] / [link.mass_kg for link in CASSIE.links]) > 0.3
    model, data = compile_model(build_robot_spec(CASSIE))
    for name, mass, centre in zip(
        CASSIE.links_by_name, links["mass_kg"], links["centre_m"], strict=True
    ):
        body = model.body(name)
        body.inertia, body.mass, body.ipos = body.inertia * mass / body.mass, mass, centre
    mujoco.mj_setConst(model, mujoco.MjData(model))
    mujoco.mj_forward(model, data)

    def compute_moments(mass, centre, inertia):
        second = inertia + mass * (centre @ centre * np.eye(3) - np.outer(centre, centre))
        return np.concatenate([[mass], mass * centre, second.ravel()])

    full = sum(
        compute_moments(
            model.body(name).mass[0],
            data.body(name).xipos,
            compute_world_inertia(model, data, name),
        )
        for name in CASSIE.links_by_name
    )
    merged = 0
    bodies = get_reduced_model(CASSIE).body_names, robot["mass"], robot["centre"], robot["inertia"]
    for name, mass, centre, inertia in zip(*bodies, strict=True):
        origin, axes = data.body(name).xpos, data.body(name).xmat.reshape(3, 3)
        merged += compute_moments(mass, origin + axes @ centre, axes @ inertia @ axes.T)
    np.testing.assert_allclose(merged, full, atol=1e-6)


def test_the_reduced_models_capsules_follow_mujocos_through_a_walk():
    env = make_env(commands=[(0.8, 0.3, 0.3, 0.7)], simulator="reference")
    agent, model = Agent("blind"), env.physics.model
    for _ in range(60):
        env.step(agent.act(env.get_observations()))
        data = env.physics.simulations.get_data(0)
        mujoco.mj_kinematics(model, data)
        for capsule, ends in zip(CASSIE.capsules, env.robot_states["capsules"][0], strict=True):
            # The reduced model neither bends the heel spring nor computes the crank's angle.
            is_approximate = capsule.link.endswith(("rod", "spring"))
            expected = compute_capsule_ends(model, data, model.geom(capsule.link).id)
            np.testing.assert_allclose(
                np.sort(ends, axis=0), expected, atol=0.025 if is_approximate else 1e-4
            )


def test_both_simulators_give_the_same_motion_in_free_flight():
    states = []
    for simulator in SIMULATORS:
        env = make_env(simulator=simulator, substeps=40)
        set_robot_state(env, position=(0, 0, 5), velocity=(1, 0.5, 2), gyro=(1, -2, 1.5))
        for step in range(25):
            env.step(
                np.sin(0.3 * step + np.arange(10))[None] * np.tile([0.08, 0.15, 0.3, 0.3, 0.3], 2)
            )
        states.append(env.robot_states[0].copy())
    for name, tolerance in (("position", 0.005), ("orientation", 0.01), ("angles", 0.02)):
        np.testing.assert_allclose(states[0][name], states[1][name], atol=tolerance, err_msg=name)


def test_each_merged_body_has_the_mass_and_damping_of_its_links():
    env = make_flat_env(1)
    links, robot = env.batch.envs["links"][0], env.robot_states[0]
    mass_kg = dict(zip(CASSIE.links_by_name, links["mass_kg"], strict=True))
    damping = dict(zip(CASSIE.links_by_name, links["damping_nm_s"], strict=True))
    model = get_reduced_model(CASSIE)
    tarsus_links = ("tarsus", "heel-spring", "foot-crank", "plantar-rod")
    assert robot["mass"][model.body_names.index("right-tarsus")] == pytest.approx(
        sum(mass_kg[f"right-{name}"] for name in tarsus_links)
    )
    assert robot["damping"][model.joint_names.index("left-foot")] == pytest.approx(
        damping["left-foot"] + damping["left-foot-crank"]
    )
