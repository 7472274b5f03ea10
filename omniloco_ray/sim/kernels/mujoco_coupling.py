"""The kernels around MuJoCo in the reference simulator: terrain proxy geoms and motors."""

import math

import numpy as np

from omniloco_ray.sim.kernels import Record, dtypes, inline_function, kernel, model
from omniloco_ray.sim.kernels.box import find_closest_point, get_proxy_geom, load_box, to_box_frame
from omniloco_ray.sim.kernels.gait import get_capsule_points
from omniloco_ray.sim.kernels.ground import evaluate_ground
from omniloco_ray.sim.kernels.height_field import limit_slope
from omniloco_ray.sim.kernels.kinematics import refresh_capsules
from omniloco_ray.sim.kernels.memory import allocate_record
from omniloco_ray.sim.kernels.motors import (
    blend_targets,
    clear_motor_report,
    compute_motor_torques,
    report_torque,
)
from omniloco_ray.sim.kernels.records import TerrainView
from omniloco_ray.sim.kernels.terrain_queries import partition_nearby_boxes
from omniloco_ray.sim.kernels.vectors import Vec, add, dot, load, load_from, normalise, store
from omniloco_robot.common.joints import PD_HZ, POLICY_HZ

SUBSTEPS = PD_HZ // POLICY_HZ
BOX_SLOTS = 3
SLOTS = 1 + BOX_SLOTS
"""Geoms that represent the terrain near a capsule: a tangent plane and the nearest boxes."""
# No limb moves this far in a policy step, and none is longer than the clipped boxes are wide.
_REACH_M, _CLIP_M = 0.2, 0.6
_STEP_S = 1 / PD_HZ
_NEAREST_BOXES = np.dtype([("distance_m", np.float64, BOX_SLOTS), ("index", np.int64, BOX_SLOTS)])

Geoms = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Each simulation's geom positions, quaternions, half sizes and bounding radii."""
MujocoState = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each simulation's `qpos`, `qvel` and `qfrc_applied`."""


def make_drive_dtype(motor_count: int) -> np.dtype:
    """Return the record of one robot's motor controllers."""
    return np.dtype(
        [
            ("angle", np.float64, motor_count),  # the readings of the substep before
            ("speed", np.float64, motor_count),
            ("torque", np.float64, (SUBSTEPS, motor_count)),  # a ring of delayed torques
        ]
    )


@inline_function
def _find_nearest_boxes(
    terrain: TerrainView, start: Vec, end: Vec, limit_m: float, nearest: Record
) -> None:
    """List the boxes within `limit_m` of a segment, nearest first; index -1 marks a free slot."""
    for slot in range(BOX_SLOTS):
        nearest.distance_m[slot], nearest.index[slot] = limit_m, -1
    for index in range(terrain.header.near_count):
        box = load_box(terrain.boxes, index)
        offset = find_closest_point(box, to_box_frame(box, start), to_box_frame(box, end))[1]
        distance_m, candidate = math.sqrt(dot(offset, offset)), index
        for slot in range(BOX_SLOTS):
            if distance_m < nearest.distance_m[slot]:
                nearest.distance_m[slot], distance_m = distance_m, nearest.distance_m[slot]
                nearest.index[slot], candidate = candidate, nearest.index[slot]


@inline_function
def _set_geom_pose(
    geoms: Geoms, index: int, geom: int, position: Vec, quaternion: tuple[float, ...]
) -> None:
    store(geoms[0][index, geom], position)
    for component in range(4):
        geoms[1][index, geom, component] = quaternion[component]


@inline_function
def _fit_ground_plane(terrain: TerrainView, start: Vec, middle: Vec, end: Vec) -> Vec:
    """Return the height under a capsule's middle, and the slopes, of the plane that it meets."""
    if not terrain.header.field_count:
        return evaluate_ground(terrain, middle[0], middle[1])
    # A height field bends within a limb's length. Take the tangent plane under the nearer end,
    # and tilt it to pass through the ground under the other end too.
    near, near_ground = start, evaluate_ground(terrain, start[0], start[1])
    far, far_ground = end, evaluate_ground(terrain, end[0], end[1])
    if far[2] - far_ground[0] < near[2] - near_ground[0]:
        near, near_ground, far, far_ground = far, far_ground, near, near_ground
    height, slope_x, slope_y = near_ground
    x, y = far[0] - near[0], far[1] - near[1]
    # A field ends at z = 0. Where pits have lowered the floor, boxes continue that level.
    rise = (max(far_ground[0], 0.0) if height > 0.0 else far_ground[0]) - height
    tilt = (rise - slope_x * x - slope_y * y) / (x * x + y * y + 1e-6)
    slope_x, slope_y = limit_slope(slope_x + tilt * x), limit_slope(slope_y + tilt * y)
    return height + (slope_x * x + slope_y * y) / 2.0, slope_x, slope_y


@kernel
def update_proxy_geoms(
    env: Record, terrain: TerrainView, settings: Record, index: int, geoms: Geoms
) -> None:
    """Move the first geoms of a running simulation onto the terrain, and start a motor report."""
    if env.episode.termination_reason:
        return
    nearest = allocate_record(_NEAREST_BOXES)
    clear_motor_report(env.robot)
    partition_nearby_boxes(terrain, load(env.robot.position))
    for capsule in range(model.capsule_count):
        start, middle, end = get_capsule_points(env.robot, capsule)
        x, y, z = middle
        height, slope_x, slope_y = _fit_ground_plane(terrain, start, middle, end)
        # The bisector of the vertical and the normal gives the shortest rotation between them.
        half = normalise(add(normalise((-slope_x, -slope_y, 1.0)), (0.0, 0.0, 1.0)))
        _set_geom_pose(
            geoms, index, capsule * SLOTS, (x, y, height), (half[2], -half[1], half[0], 0.0)
        )
        _find_nearest_boxes(
            terrain, start, end, model.capsule_radius_m[capsule] + _REACH_M, nearest
        )
        for slot in range(BOX_SLOTS):
            centre = x, y, z - 100.0
            half_sizes = 0.1, 0.1, 0.1
            quaternion = 1.0, 0.0, 0.0, 0.0
            if nearest.index[slot] >= 0:
                box = load_box(terrain.boxes, nearest.index[slot])
                local_start, local_end = to_box_frame(box, start), to_box_frame(box, end)
                offset = find_closest_point(box, local_start, local_end)[1]
                proxy = get_proxy_geom(box, to_box_frame(box, middle), offset, _CLIP_M)
                centre, half_sizes, quaternion = proxy
            geom = capsule * SLOTS + 1 + slot
            _set_geom_pose(geoms, index, geom, centre, quaternion)
            store(geoms[2][index, geom], half_sizes)
            geoms[3][index, geom] = math.sqrt(dot(half_sizes, half_sizes))


@kernel
def drive_joints(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    drives: np.ndarray,
    substep: int,
    addresses: np.ndarray,
    state: MujocoState,
) -> None:
    """Run the 2 kHz motor loop once. `addresses` is (2, joints): indices in `qpos` and `qvel`."""
    if env.episode.termination_reason:
        return
    (qpos, qvel, applied), robot, drive = state, env.robot, drives[index]
    workspace = allocate_record(dtypes.motor_workspace)
    blend_targets(robot, workspace, substep, _STEP_S, robot.latency_s)
    for motor in range(model.motor_count):
        workspace.motor_angle[motor] = drive.angle[motor]
        workspace.motor_speed[motor] = drive.speed[motor]
    compute_motor_torques(robot, workspace)
    delayed_substep = (substep - round(robot.torque_delay_s * PD_HZ)) % SUBSTEPS
    for motor in range(model.motor_count):
        joint = model.motor_joints[motor]
        dof = addresses[1, joint]
        drive.angle[motor], drive.speed[motor] = qpos[index, addresses[0, joint]], qvel[index, dof]
        drive.torque[substep, motor] = robot.efficiency * workspace.motor_torque[motor]
        applied[index, dof] = drive.torque[delayed_substep, motor]
        report_torque(robot, motor, applied[index, dof], qvel[index, dof], _STEP_S)
    store(applied[index], load(robot.push))


@kernel
def read_mujoco_state(
    env: Record,
    terrain: TerrainView,
    settings: Record,
    index: int,
    addresses: np.ndarray,
    state: MujocoState,
) -> None:
    """Copy the pose and velocity of a running simulation that has not diverged into its record."""
    robot, qpos, qvel = env.robot, state[0][index], state[1][index]
    if env.episode.termination_reason or robot.diverged:
        return
    store(robot.position, load(qpos))
    for component in range(4):
        robot.orientation[component] = qpos[3 + component]
    store(robot.velocity, load(qvel))
    store(robot.gyro, load_from(qvel, 3))
    for joint in range(model.joint_count):
        robot.angles[joint], robot.speeds[joint] = (
            qpos[addresses[0, joint]],
            qvel[addresses[1, joint]],
        )
    refresh_capsules(robot)
