"""Memory layouts that kernels and Python share. Their fixed shapes compile to fixed offsets.

`robot` and `gait` list the fields of a reward term's `state.robot` and `state.gait`.
"""

from typing import Any, NamedTuple

import numpy as np

from omniloco_ray.sim.kernels import Record
from omniloco_ray.sim.reduced_model import ReducedModel
from omniloco_robot.common.joints import POLICY_HZ

_F = np.float64
MAX_WAVES = 4
MAX_HEIGHT_FIELDS = 8
HEIGHT_FIELD_MAX_SLOPE = 1.0
MAX_CONTACTS = 24
MAX_CAMERAS = 8
MAX_COMMANDS = 16
MAX_REWARD_TERMS = 64
MAX_DELAY_S = 0.2
POSE_HISTORY_LENGTH = round(MAX_DELAY_S * POLICY_HZ) + 1


def _make_dtype(*fields: Any) -> np.dtype:
    return np.dtype(list(fields), align=True)


# What rewards, terminations and metrics read. The heading frame is the world turned by the yaw.
GAIT = _make_dtype(
    ("command", _F, 4),  # forward m/s, leftward m/s, yaw rad/s, height m
    ("velocity", _F, 3),  # heading frame, m/s
    ("acceleration", _F, 3),  # heading frame, m/s^2
    ("yaw_rate", _F),  # rad/s
    ("heading_error", _F),  # integral of the yaw rate's error, decaying over seconds, rad
    ("tilt", _F, 2),  # roll and pitch, rad
    ("height", _F),  # pelvis over the ground under the lower foot, m
    ("headroom", _F),  # pelvis over the ground directly beneath it, m
    ("foot_position", _F, (2, 3)),  # middle of the foot from the pelvis, heading frame, m
    ("foot_clearance", _F, 2),  # lowest point of the sole over the ground, m
    ("foot_blocked", _F, 2),  # how far a swinging sole is below the ground just ahead of it, m
    ("foot_angles", _F, (2, 3)),  # roll, pitch and yaw in the heading frame, rad
    ("air_time", _F, 2),  # since the foot last touched, s
    ("landed_after", _F, 2),  # air time of a foot that landed in this step, else 0, s
    ("since_single_stance", _F),  # s
    ("covered_m", _F),  # along the commanded direction, since the episode began
    ("crossings", np.int64),  # changes of level since the episode began
    ("level_m", _F),  # top of the box that the robot stands on; 0 off boxes
    ("crossed_at", _F, 2),  # x, y of the last crossing
    ("last_position", _F, 3),
    ("last_velocity", _F, 3),
    ("edge_ahead_m", _F),  # tallest rise or drop within 0.8 m in the commanded direction
    ("standing", np.int64),  # 1 under a zero command, if `commands.zero_command` is "stand"
)

_HEIGHT_FIELD = _make_dtype(
    ("offset", np.int64),  # of the first sample, in the batch's array of heights
    ("sample_counts", np.int64, 2),  # along x and y
    ("corner_m", _F, 2),  # x, y of the first sample
    ("cell_m", _F, 2),
    ("max_height_m", _F),
)

TERRAIN_HEADER = _make_dtype(
    ("box_count", np.int64),
    ("near_count", np.int64),  # the boxes near `partition_centre` come first in the list
    ("partition_centre", _F, 2),  # x, y in m
    ("floor_m", _F),  # height of the ground plane
    ("wave_count", np.int64),
    ("waves", _F, (MAX_WAVES, 4)),  # amplitude m, x and y wave numbers rad/m, phase rad
    ("field_count", np.int64),
    ("fields", _HEIGHT_FIELD, (MAX_HEIGHT_FIELDS,)),
)

COMMAND_SCHEDULE = _make_dtype(
    ("count", np.int64),
    ("start_steps", np.int64, MAX_COMMANDS),  # ascending; the first is 0
    ("commands", _F, (MAX_COMMANDS, 4)),
)

EPISODE = _make_dtype(
    ("termination_reason", np.int64),
    ("terrain_type", np.int64),
    ("objective", np.int64),
    ("seed", np.uint64),
    ("random_counter", np.int64),  # advances with each step, and is never rewound
    ("strength", _F),  # of the randomisation, from 0 to 1
    ("commanded_m", _F),  # distance that the commands ask for up to the time limit
    ("newest_pose", np.int64),  # index in the ring `poses`
)

# What the host draws for a new episode.
SCENARIO = _make_dtype(
    ("schedule", COMMAND_SCHEDULE),
    ("yaw_rad", _F),
    ("terrain_type", np.int64),
    ("objective", np.int64),
)


def _make_robot_dtype(model: ReducedModel, pose: np.dtype) -> np.dtype:
    bodies, joints, motors = model.body_count, model.joint_count, model.motor_count
    return _make_dtype(
        # Drawn for each episode.
        ("latency_s", _F),
        ("torque_delay_s", _F),
        ("efficiency", _F),
        ("friction", _F),
        ("mass", _F, bodies),  # kg
        ("centre", _F, (bodies, 3)),  # body frame, m
        ("inertia", _F, (bodies, 3, 3)),  # about the centre, body frame, kg m^2
        ("damping", _F, joints),  # Nm s/rad
        # For Cassie `shin_stiffness` and `heel_stiffness`, (2,) in Nm/rad.
        *((name, _F, (length,)) for name, length in model.robot.hook_fields),
        # Inputs of a policy step.
        ("target", _F, motors),  # rad
        ("previous_target", _F, motors),  # holds until the latency has passed
        ("push", _F, 3),  # on the pelvis, world frame, N
        # State.
        *pose.descr,
        ("velocity", _F, 3),  # world frame, m/s
        ("gyro", _F, 3),  # pelvis frame, rad/s
        ("speeds", _F, joints),  # rad/s
        # Results of the last policy step.
        ("torque", _F, motors),  # mean, Nm
        ("peak_torque", _F, motors),  # largest magnitude, Nm
        ("work_j", _F),  # integral of |torque x speed| over all motors
        ("safety_cut", _F),  # largest fraction of authority that the safety layer removed
        ("capsules", _F, (model.segment_count, 2, 3)),  # ends in the world, m; then any soles
        ("foot_contact", np.uint8, 2),  # 0 or 1: numba has no nested boolean arrays
        ("toe_hit", np.uint8, 2),
        ("conrod_hit", np.uint8, 2),
        ("body_hit", np.bool_),
        ("diverged", np.bool_),
    )


def _make_workspace_dtype(model: ReducedModel, frames: np.dtype, motors: np.dtype) -> np.dtype:
    """Vectors are in world axes; moments and linear velocities are taken at the pelvis origin."""
    bodies, dofs = model.body_count, model.dof_count
    return _make_dtype(
        *frames.descr,
        ("motion", _F, (dofs, 2, 3)),  # angular and linear velocity per unit speed
        ("twist", _F, (bodies, 2, 3)),  # each body's velocity less the pelvis's linear one
        ("twist_rate", _F, (bodies, 2, 3)),  # at zero joint acceleration, gravity included
        ("wrench", _F, (bodies, 2, 3)),
        ("subtree_mass", _F, bodies),
        ("subtree_moment", _F, (bodies, 3)),
        ("subtree_inertia", _F, (bodies, 3, 3)),
        ("matrix", _F, (dofs, dofs)),  # lower triangle: the mass matrix, then its factor
        ("force", _F, dofs),
        *motors.descr,
        ("bounds", _F, (model.capsule_count + 1, 2, 3)),  # lowest and highest corner, in the world
        ("leg_gap", _F),
        ("diverged", _F),  # 1 once the integration has failed
        ("contact_count", _F),
        ("contact_capsule", _F, MAX_CONTACTS),
        ("contact_bodies", _F, (MAX_CONTACTS, 2)),  # the second is -1 for the terrain
        ("contact_point", _F, (MAX_CONTACTS, 3)),
        ("contact_axes", _F, (MAX_CONTACTS, 3, 3)),  # normal, then two tangents
        ("contact_velocity", _F, (MAX_CONTACTS, 3)),  # in those axes, less the speed allowed
        ("contact_rows", _F, (MAX_CONTACTS, 3, dofs)),
        ("contact_response", _F, (MAX_CONTACTS, 3, 3)),
        ("contact_impulse", _F, (MAX_CONTACTS, 3)),
    )


class RecordTypes:
    """The structured dtypes whose shapes depend on the robot."""

    def __init__(self, model: ReducedModel) -> None:
        motors, links = model.motor_count, model.link_count
        self.pose = _make_dtype(
            ("position", _F, 3),  # of the pelvis in the world, m
            ("orientation", _F, 4),  # (w, x, y, z), pelvis to world
            ("angles", _F, model.joint_count),  # rad, in the order of `ReducedModel.joint_names`
        )
        self.frames = _make_dtype(
            ("origin", _F, (model.body_count, 3)),  # from the pelvis, in world axes, m
            ("axes", _F, (model.body_count, 3, 3)),
        )
        self.robot = _make_robot_dtype(model, self.pose)
        self.motor_workspace = _make_dtype(
            *((f"motor_{name}", _F, motors) for name in ("target", "angle", "speed", "torque"))
        )
        self.workspace = _make_workspace_dtype(model, self.frames, self.motor_workspace)
        # Offsets in `robot`, counted in floats.
        self.state_start, self.results_start, self.flags_start = (
            dict(self.robot.fields or {})[name][1] // 8
            for name in ("position", "torque", "foot_contact")
        )
        progress = _make_dtype(
            ("steps", np.int64),
            ("push_steps", np.int64),  # until the current push ends
            ("action", _F, motors),  # rad
            ("previous_action", _F, motors),
            ("invalid_action", np.int64),
        )
        self.episode_state = _make_dtype(
            ("robot", self.robot), ("gait", GAIT), ("progress", progress)
        )
        """The leading fields of `env`: all that changes within an episode."""
        link_parameters = _make_dtype(
            ("mass_kg", _F, links),
            ("centre_m", _F, (links, 3)),
            ("damping_nm_s", _F, links),
            ("stiffness_nm", _F, links),
        )
        sensor_errors = _make_dtype(
            ("encoder_offset_rad", _F, model.joint_count),  # the PD loop reads it too
            ("imu_rotation_rad", _F, 2),  # mounting error about x and y
            ("map_shift_m", _F, 3),
            ("map_delay_steps", np.int64),
            ("depth_delay_steps", np.int64),
            ("camera_shift_m", _F, (MAX_CAMERAS, 3)),
            ("camera_rotation_rad", _F, (MAX_CAMERAS, 3)),  # yaw, pitch and roll
            ("camera_fov_deg", _F, MAX_CAMERAS),
            ("camera_scale_error", _F, MAX_CAMERAS),
            ("camera_missing", np.uint8, MAX_CAMERAS),
            ("vision_loss_step", np.int64),  # all cameras fail from this step on; 0 is never
        )
        self.env = _make_dtype(
            *((name, self.episode_state[name]) for name in self.episode_state.names or ()),
            ("episode", EPISODE),
            ("schedule", COMMAND_SCHEDULE),
            ("terrain", TERRAIN_HEADER),
            ("links", link_parameters),
            ("sensors", sensor_errors),
            # The terrain is static, so a delayed map or frame is one from an old pose.
            ("poses", self.pose, (POSE_HISTORY_LENGTH,)),
        )
        """One environment's whole state, apart from its terrain's shapes."""


TerrainArrays = tuple[np.ndarray, np.ndarray]
"""A batch's (num_envs, capacity, 8) rows of `box.Box`, and all its height fields' samples."""


class TerrainView(NamedTuple):
    """One environment's terrain."""

    header: Record
    boxes: np.ndarray
    heights: np.ndarray
