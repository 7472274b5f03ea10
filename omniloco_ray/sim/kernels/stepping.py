"""The fast simulator's policy step: forces, contacts and semi-implicit Euler integration.

A damper d is made stable by adding h d / 2 to the inertia, which is the trapezoid rule.
"""

import math

import numpy as np

from omniloco_ray.robots.model import ContactClass
from omniloco_ray.sim.kernels import (
    Record,
    block_kernel,
    device_function,
    dtypes,
    hooks,
    inline_function,
    model,
)
from omniloco_ray.sim.kernels.collision import find_contacts
from omniloco_ray.sim.kernels.contact_solver import apply_impulses
from omniloco_ray.sim.kernels.dynamics import (
    build_equations,
    factorise_mass_matrix,
    unwhiten_vector,
    whiten_vector,
)
from omniloco_ray.sim.kernels.kinematics import update_capsules
from omniloco_ray.sim.kernels.memory import get_float_pointer
from omniloco_ray.sim.kernels.motors import (
    blend_targets,
    compute_motor_torques,
    report_torque,
)
from omniloco_ray.sim.kernels.records import TerrainArrays
from omniloco_ray.sim.kernels.simd import WIDTH, to_float32, where
from omniloco_ray.sim.kernels.simd_record import allocate_block, get_lane
from omniloco_ray.sim.kernels.vectors import (
    add,
    add_scaled,
    clamp,
    cross,
    dot,
    load,
    load_axes,
    load_from,
    scale,
    store,
    store_from,
    to_local,
    to_world,
)
from omniloco_ray.sim.reduced_model import BASE_DOF_COUNT
from omniloco_robot.common.joints import PD_HZ, POLICY_STEP_S

_END_STOP_NM_PER_RAD = 10_000.0
# Below this speed, dry friction acts as a damper.
_STICTION_RAD_S = 0.1
# A larger sum of speed changes in one substep counts as divergence.
_MAX_SPEED_CHANGE = 1e3
_PD_STEP_S = 1 / PD_HZ


@inline_function
def _add_motors(robot: Record, workspace: Record, step_s: float) -> None:
    for motor in range(model.motor_count):
        workspace.motor_angle[motor] = robot.angles[model.motor_joints[motor]]
        workspace.motor_speed[motor] = robot.speeds[model.motor_joints[motor]]
    compute_motor_torques(robot, workspace)
    for motor in range(model.motor_count):
        dof = BASE_DOF_COUNT + model.motor_joints[motor]
        workspace.force[dof] += robot.efficiency * workspace.motor_torque[motor]
        workspace.matrix[dof, dof] += robot.efficiency * model.kd_nm_s_per_rad[motor] * step_s / 2.0


@inline_function
def _report_motors(robot: Record, workspace: Record, step_s: float) -> None:
    for motor in range(model.motor_count):
        # The added inertia represents the PD's damping following the speed within the step.
        before, after = workspace.motor_speed[motor], robot.speeds[model.motor_joints[motor]]
        torque = (
            workspace.motor_torque[motor] - model.kd_nm_s_per_rad[motor] * (after - before) / 2.0
        )
        peak = model.peak_torque_nm[motor]
        torque = robot.efficiency * clamp(torque, -peak, peak)
        report_torque(robot, motor, torque, (before + after) / 2.0, step_s)


@inline_function
def _add_damping_and_end_stops(robot: Record, workspace: Record, step_s: float) -> None:
    for joint in range(model.joint_count):
        dof, angle, speed = BASE_DOF_COUNT + joint, robot.angles[joint], robot.speeds[joint]
        workspace.force[dof] -= robot.damping[joint] * speed
        workspace.matrix[dof, dof] += robot.damping[joint] * step_s / 2.0
        if model.has_joint_friction:
            slope = model.friction_nm[joint] / _STICTION_RAD_S
            workspace.force[dof] -= slope * clamp(speed, -_STICTION_RAD_S, _STICTION_RAD_S)
            workspace.matrix[dof, dof] += where(abs(speed) < _STICTION_RAD_S, slope * step_s, 0.0)
        limits = model.joint_range_rad[joint]
        excess = angle - clamp(angle, limits[0], limits[1])
        stiffness = where(abs(excess) > 0.0, _END_STOP_NM_PER_RAD, 0.0)
        workspace.force[dof] -= stiffness * (excess + step_s * speed)
        workspace.matrix[dof, dof] += stiffness * step_s**2


@inline_function
def _clear_contact_report(robot: Record) -> None:
    robot.body_hit = False
    for side in range(2):
        robot.foot_contact[side] = robot.toe_hit[side] = robot.conrod_hit[side] = 0


@inline_function
def _report_contacts(robot: Record, workspace: Record) -> None:
    for contact in range(int(workspace.contact_count)):
        is_active = workspace.contact_impulse[contact, 0] > 0.0
        if workspace.contact_bodies[contact, 1] >= 0.0 or not is_active:
            continue
        capsule = int(workspace.contact_capsule[contact])
        side = model.capsule_side[capsule]
        if model.capsule_class[capsule] == ContactClass.FOOT.value:
            robot.foot_contact[side] = 1
            foot_axes = load_axes(workspace.axes[model.capsule_host[capsule]])
            toe = to_world(foot_axes, load(model.toe_direction[side]))
            normal = load(workspace.contact_axes[contact, 0])
            robot.toe_hit[side] |= -dot(normal, toe) > model.toe_cone_cos[side]
        elif model.capsule_class[capsule] == ContactClass.CONROD.value:
            robot.conrod_hit[side] = 1
        else:
            robot.body_hit = True


@inline_function
def _integrate_state(robot: Record, workspace: Record, step_s: float) -> None:
    """Advance the state by the velocity change in `workspace.force`."""
    change = workspace.force
    velocity = add(load(robot.velocity), load(change))
    gyro = add(load(robot.gyro), to_local(load_axes(workspace.axes[0]), load_from(change, 3)))
    store(robot.velocity, velocity)
    store(robot.gyro, gyro)
    store(robot.position, add_scaled(load(robot.position), velocity, step_s))
    w, axis = robot.orientation[0], load_from(robot.orientation, 1)
    rotation = scale(gyro, step_s / 2.0)
    w, axis = w - dot(axis, rotation), add(add_scaled(axis, rotation, w), cross(axis, rotation))
    inverse_length = 1.0 / math.sqrt(w * w + dot(axis, axis))
    robot.orientation[0] = w * inverse_length
    store_from(robot.orientation, 1, scale(axis, inverse_length))
    for joint in range(model.joint_count):
        robot.speeds[joint] += change[BASE_DOF_COUNT + joint]
        robot.angles[joint] += step_s * robot.speeds[joint]


@device_function
def _compute_free_motion(robot: Record, workspace: Record, substep: int, step_s: float) -> None:
    """Factorise the mass matrix, and compute the whitened velocity change without contacts."""
    build_equations(robot, workspace)
    # The torque delay and the age of the PD's readings are shorter than a substep, so they count
    # as latency.
    delay_s = robot.latency_s + robot.torque_delay_s + _PD_STEP_S
    blend_targets(robot, workspace, substep, step_s, delay_s)
    _add_motors(robot, workspace, step_s)
    _add_damping_and_end_stops(robot, workspace, step_s)
    hooks.add_spring_forces(robot, workspace, step_s)
    store(workspace.force, add(load(workspace.force), load(robot.push)))
    factorise_mass_matrix(workspace)
    for dof in range(model.dof_count):
        workspace.force[dof] *= step_s
    whiten_vector(workspace, workspace.force)


@device_function
def _finish_substep(robot: Record, workspace: Record, step_s: float) -> None:
    apply_impulses(workspace, robot.friction)
    unwhiten_vector(workspace, workspace.force)
    change = 0.0
    for dof in range(model.dof_count):
        change += abs(workspace.force[dof])
    workspace.diverged = where(change < _MAX_SPEED_CHANGE, workspace.diverged, 1.0)
    _integrate_state(robot, workspace, step_s)
    _report_motors(robot, workspace, step_s)


@block_kernel
def step_physics(
    envs: np.ndarray, terrains: TerrainArrays, settings: Record, env_ids: np.ndarray
) -> None:
    """Advance the robots `env_ids` by one policy step. One that diverges keeps its state."""
    robot, workspace = allocate_block(dtypes.robot), allocate_block(dtypes.workspace)
    substep_count = settings.episode.substeps
    step_s = POLICY_STEP_S / to_float32(substep_count)
    for lane_index in range(WIDTH):
        # Spare lanes repeat the last robot, and are never copied back.
        stored = envs[env_ids[min(lane_index, len(env_ids) - 1)]].robot
        _clear_contact_report(stored)
        lane, numbers = get_lane(robot, lane_index), get_float_pointer(stored)
        for offset in range(dtypes.results_start):
            lane[offset] = numbers[offset]
    for substep in range(substep_count):
        update_capsules(robot, workspace)
        _compute_free_motion(robot, workspace, substep, step_s)
        find_contacts(robot, workspace, step_s, envs, terrains, env_ids)
        _finish_substep(robot, workspace, step_s)
        for lane_index, index in enumerate(env_ids):
            _report_contacts(envs[index].robot, get_lane(workspace, lane_index))
    update_capsules(robot, workspace)
    for lane_index, index in enumerate(env_ids):
        stored = envs[index].robot
        stored.diverged = get_lane(workspace, lane_index).diverged > 0.0
        if not stored.diverged:
            lane, numbers = get_lane(robot, lane_index), get_float_pointer(stored)
            for offset in range(dtypes.state_start, dtypes.flags_start):
                numbers[offset] = lane[offset]
