"""Rigid-body dynamics of the reduced model, after Featherstone's "Rigid Body Dynamics Algorithms".

Velocity coordinates are the pelvis's linear and angular velocity in world axes, then the joints.
"""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, device_function, inline_function, model
from omniloco_ray.sim.kernels.kinematics import get_body_point
from omniloco_ray.sim.kernels.vectors import (
    Axes,
    Vec,
    add,
    add_scaled,
    cross,
    dot,
    load,
    load_axes,
    scale,
    store,
    store_axes,
    store_from,
    subtract,
    to_local,
    to_world,
)
from omniloco_ray.sim.reduced_model import BASE_DOF_COUNT, GRAVITY_M_S2


@inline_function
def _compute_momentum(
    mass: float, moment: Vec, inertia: Axes, angular: Vec, linear: Vec
) -> tuple[Vec, Vec]:
    return (
        add(to_local(inertia, angular), cross(moment, linear)),
        add_scaled(cross(angular, moment), linear, mass),
    )


@inline_function
def _compute_body_inertia(
    robot: Record, workspace: Record, body: int, twist: tuple[Vec, Vec], rate: tuple[Vec, Vec]
) -> None:
    """Store a body's inertia, and the wrench that gives it this velocity and acceleration."""
    axes, mass = load_axes(workspace.axes[body]), robot.mass[body]
    centre = get_body_point(workspace, body, load(robot.centre[body]))
    moment = scale(centre, mass)
    local = load_axes(robot.inertia[body])
    rotated = to_world(axes, local[0]), to_world(axes, local[1]), to_world(axes, local[2])
    trace_term = dot(moment, centre)
    x = add_scaled(to_world(rotated, (axes[0][0], axes[1][0], axes[2][0])), moment, -centre[0])
    y = add_scaled(to_world(rotated, (axes[0][1], axes[1][1], axes[2][1])), moment, -centre[1])
    z = add_scaled(to_world(rotated, (axes[0][2], axes[1][2], axes[2][2])), moment, -centre[2])
    inertia = (
        (x[0] + trace_term, x[1], x[2]),
        (x[1], y[1] + trace_term, y[2]),
        (x[2], y[2], z[2] + trace_term),
    )
    workspace.subtree_mass[body] = mass
    store(workspace.subtree_moment[body], moment)
    store_axes(workspace.subtree_inertia[body], inertia)

    angular, linear = twist
    angular_momentum, linear_momentum = _compute_momentum(mass, moment, inertia, angular, linear)
    torque, force = _compute_momentum(mass, moment, inertia, rate[0], rate[1])
    store(workspace.twist[body, 0], angular)
    store(workspace.twist[body, 1], linear)
    store(workspace.twist_rate[body, 0], rate[0])
    store(workspace.twist_rate[body, 1], rate[1])
    store(
        workspace.wrench[body, 0],
        add(torque, add(cross(angular, angular_momentum), cross(linear, linear_momentum))),
    )
    store(workspace.wrench[body, 1], add(force, cross(angular, linear_momentum)))


@inline_function
def _project_subtree(workspace: Record, dof: int, body: int) -> tuple[Vec, Vec]:
    """Fill a coordinate's force and base columns; return its subtree's momentum per unit speed."""
    angular, linear = load(workspace.motion[dof, 0]), load(workspace.motion[dof, 1])
    wrench = workspace.wrench[body]
    workspace.force[dof] = -dot(angular, load(wrench[0])) - dot(linear, load(wrench[1]))
    angular_momentum, linear_momentum = _compute_momentum(
        workspace.subtree_mass[body],
        load(workspace.subtree_moment[body]),
        load_axes(workspace.subtree_inertia[body]),
        angular,
        linear,
    )
    store(workspace.matrix[dof], linear_momentum)
    store_from(workspace.matrix[dof], 3, angular_momentum)
    return angular_momentum, linear_momentum


@inline_function
def _add_to_parent(workspace: Record, body: int, parent: int) -> None:
    workspace.subtree_mass[parent] += workspace.subtree_mass[body]
    for row in range(3):
        workspace.subtree_moment[parent, row] += workspace.subtree_moment[body, row]
        workspace.wrench[parent, 0, row] += workspace.wrench[body, 0, row]
        workspace.wrench[parent, 1, row] += workspace.wrench[body, 1, row]
        for column in range(3):
            workspace.subtree_inertia[parent, row, column] += workspace.subtree_inertia[
                body, row, column
            ]


@device_function
def build_equations(robot: Record, workspace: Record) -> None:
    """Fill the mass matrix, and `force` with gravity and the velocity products."""
    zero = 0.0, 0.0, 0.0
    # An observer who moves with the pelvis sees the same forces, and gravity as an acceleration.
    base_twist = to_world(load_axes(workspace.axes[0]), load(robot.gyro)), zero
    _compute_body_inertia(robot, workspace, 0, base_twist, (zero, (0.0, 0.0, GRAVITY_M_S2)))
    for joint in range(model.joint_count):
        parent, speed = model.parent_body[joint], robot.speeds[joint]
        axis = load(workspace.axes[joint + 1, 2])
        sweep = cross(load(workspace.origin[joint + 1]), axis)
        store(workspace.motion[BASE_DOF_COUNT + joint, 0], axis)
        store(workspace.motion[BASE_DOF_COUNT + joint, 1], sweep)
        angular, linear = load(workspace.twist[parent, 0]), load(workspace.twist[parent, 1])
        parent_rate = workspace.twist_rate[parent]
        rate = (
            add_scaled(load(parent_rate[0]), cross(angular, axis), speed),
            add_scaled(
                load(parent_rate[1]), add(cross(angular, sweep), cross(linear, axis)), speed
            ),
        )
        twist = add_scaled(angular, axis, speed), add_scaled(linear, sweep, speed)
        _compute_body_inertia(robot, workspace, joint + 1, twist, rate)
    for joint in model.post_order_joints:
        dof = BASE_DOF_COUNT + joint
        angular_momentum, linear_momentum = _project_subtree(workspace, dof, joint + 1)
        for depth in range(model.ancestor_count[dof] + 1):
            column = model.ancestor_dofs[dof, depth]
            angular, linear = load(workspace.motion[column, 0]), load(workspace.motion[column, 1])
            coupling = dot(angular, angular_momentum) + dot(linear, linear_momentum)
            workspace.matrix[dof, column] = coupling
        workspace.matrix[dof, dof] += model.armature_kg_m2[joint]
        _add_to_parent(workspace, joint + 1, model.parent_body[joint])
    for direction in range(3):
        workspace.motion[direction, 1, direction] = 1.0
        workspace.motion[3 + direction, 0, direction] = 1.0
    for dof in range(BASE_DOF_COUNT):
        _project_subtree(workspace, dof, 0)


@inline_function
def get_point_velocity(workspace: Record, body: int, point: Vec) -> Vec:
    """Return the velocity of a body's point, less the pelvis's linear velocity."""
    return subtract(load(workspace.twist[body, 1]), cross(point, load(workspace.twist[body, 0])))


@device_function
def factorise_mass_matrix(workspace: Record) -> None:
    """Replace M by L with M = L^T L, leaves first so that the branches stay uncoupled.

    The diagonal holds reciprocals.
    """
    matrix = workspace.matrix
    for dof in range(model.dof_count - 1, -1, -1):
        base_count = min(dof, BASE_DOF_COUNT)
        inverse = matrix[dof, dof] = 1.0 / math.sqrt(matrix[dof, dof])
        for column in range(base_count):
            matrix[dof, column] *= inverse
        for depth in range(model.ancestor_count[dof]):
            row = model.ancestor_dofs[dof, depth]
            factor = matrix[dof, row] = matrix[dof, row] * inverse
            for column in range(BASE_DOF_COUNT):
                matrix[row, column] -= factor * matrix[dof, column]
            for column_depth in range(depth + 1):
                column = model.ancestor_dofs[dof, column_depth]
                matrix[row, column] -= factor * matrix[dof, column]
        for row in range(base_count):
            for column in range(row + 1):
                matrix[row, column] -= matrix[dof, row] * matrix[dof, column]


@device_function
def whiten_vector(workspace: Record, vector: np.ndarray) -> None:
    """Apply the inverse of L^T. In these coordinates the mass matrix is the identity."""
    matrix = workspace.matrix
    for dof in range(model.dof_count - 1, -1, -1):
        value = vector[dof] = vector[dof] * matrix[dof, dof]
        for column in range(min(dof, BASE_DOF_COUNT)):
            vector[column] -= value * matrix[dof, column]
        for depth in range(model.ancestor_count[dof]):
            column = model.ancestor_dofs[dof, depth]
            vector[column] -= value * matrix[dof, column]


@inline_function
def unwhiten_vector(workspace: Record, vector: np.ndarray) -> None:
    """Apply the inverse of L."""
    matrix = workspace.matrix
    for dof in range(model.dof_count):
        value = vector[dof]
        for column in range(min(dof, BASE_DOF_COUNT)):
            value -= matrix[dof, column] * vector[column]
        for depth in range(model.ancestor_count[dof]):
            column = model.ancestor_dofs[dof, depth]
            value -= matrix[dof, column] * vector[column]
        vector[dof] = value * matrix[dof, dof]
