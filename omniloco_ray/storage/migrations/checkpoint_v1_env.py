"""The environment's state in checkpoint format 1, whose records are raw bytes."""

from typing import Any

import numpy as np

from omniloco_ray.storage.files import StateDict

_POLICY_STEP_S = 0.02
# Format 2 pads these axes to a fixed length.
_MAX_CAMERAS = 8
_MAX_COMMANDS = 16


def _make_float_fields(**shapes: Any) -> list[Any]:
    return [(name, "<f8", shape) for name, shape in shapes.items()]


_POSE = np.dtype(_make_float_fields(position=3, orientation=4, angles=14))
_ROBOT = np.dtype(
    [
        *_make_float_fields(latency_s=(), torque_delay_s=(), efficiency=(), friction=()),
        *_make_float_fields(mass=15, centre=(15, 3), inertia=(15, 3, 3), damping=14),
        *_make_float_fields(shin_stiffness=2, heel_stiffness=2),
        *_make_float_fields(target=10, previous_target=10, push=3),
        *_POSE.descr,
        *_make_float_fields(velocity=3, gyro=3, speeds=14, torque=10, peak_torque=10),
        *_make_float_fields(work_j=(), safety_cut=(), capsules=(15, 2, 3)),
        ("foot_contact", "u1", 2),
        ("toe_hit", "u1", 2),
        ("conrod_hit", "u1", 2),
        ("body_hit", "?"),
        ("diverged", "?"),
    ]
)
_GAIT = np.dtype(
    [
        *_make_float_fields(command=4, velocity=3, acceleration=3, yaw_rate=(), heading_error=()),
        *_make_float_fields(tilt=2, height=(), headroom=(), foot_position=(2, 3)),
        *_make_float_fields(foot_clearance=2, foot_blocked=2, foot_angles=(2, 3), air_time=2),
        *_make_float_fields(landed_after=2, since_single_stance=(), covered_m=()),
        ("crossings", "<i8"),
        *_make_float_fields(level_m=(), crossed_at=2, last_position=3, last_velocity=3),
    ]
)
_TERRAIN_HEADER = np.dtype(
    [
        ("box_count", "<i8"),
        ("near_count", "<i8"),
        ("partition_centre", "<f8", 2),
        ("wave_count", "<i8"),
        ("waves", "<f8", (4, 4)),
    ]
)


def _decode_records(raw: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> StateDict:
    records = raw.view(dtype).reshape(shape)
    return {name: records[name].copy() for name in dtype.names or ()}


def _pad_columns(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((len(array), length, *array.shape[2:]), array.dtype)
    padded[:, : array.shape[1]] = array
    return padded


def migrate_episode_states(rows: StateDict) -> StateDict:
    """Decode the `robots`, `gait`, `steps`, `push_steps` and `action` arrays of `rows`."""
    shape = rows["steps"].shape
    return {
        "robot": _decode_records(rows["robots"], _ROBOT, shape),
        "gait": _decode_records(rows["gait"], _GAIT, shape),
        "progress": {name: rows[name] for name in ("steps", "push_steps", "action")},
    }


def _migrate_schedule(commands: np.ndarray, change_step: np.ndarray) -> StateDict:
    """A `change_step` of 0 means that the first command holds throughout."""
    start_steps = np.column_stack([np.zeros_like(change_step), change_step])
    return {
        "count": 1 + (change_step > 0),
        "start_steps": _pad_columns(start_steps, _MAX_COMMANDS),
        "commands": _pad_columns(commands, _MAX_COMMANDS),
    }


def _compute_commanded_m(commands: np.ndarray, change_step: np.ndarray, steps: int) -> np.ndarray:
    first_steps = np.where(change_step > 0, np.minimum(change_step, steps), steps)
    first_m_s, second_m_s = np.linalg.norm(commands[..., :2], axis=-1).T
    return np.asarray(first_m_s * first_steps + second_m_s * (steps - first_steps)) * _POLICY_STEP_S


def _migrate_sensors(state: StateDict) -> StateDict:
    cameras = state["cameras"]
    return {
        "encoder_offset_rad": state["proprioception"]["offset_rad"],
        "map_shift_m": state["map_sensor"]["shift_m"],
        "map_delay_steps": state["map_sensor"]["delay_steps"],
        "depth_delay_steps": cameras["delay_steps"],
        "camera_shift_m": _pad_columns(cameras["shift_m"], _MAX_CAMERAS),
        "camera_rotation_rad": _pad_columns(cameras["turn_rad"], _MAX_CAMERAS),
        "camera_fov_deg": _pad_columns(cameras["fov_deg"], _MAX_CAMERAS),
        "camera_missing": _pad_columns(cameras["missing"].astype(np.uint8), _MAX_CAMERAS),
    }


def _migrate_boxes(boxes: np.ndarray, box_counts: np.ndarray) -> np.ndarray:
    """Concatenate each environment's used rows, and append a zero slope and yaw to them."""
    rows = boxes[np.arange(boxes.shape[1]) < box_counts[:, None]]
    return np.hstack([rows, np.tile([0.0, 1.0, 0.0], (len(rows), 1))])


def migrate_env(state: StateDict, episode_steps: int) -> StateDict:
    """Convert one worker's environments, whose time limit is `episode_steps`.

    The last rewards, the map's jitter and the cameras' strength are dropped: format 2 derives them.
    """
    arrays = state["world"]
    num_envs = len(arrays["steps"])
    terrain = _decode_records(state["ground"]["plots"], _TERRAIN_HEADER, (num_envs,))
    poses = _decode_records(state["history"]["poses"], _POSE, (-1, num_envs))
    # Each worker's generator has its own state, so no two episodes get the same seed.
    seed_sequence = np.random.SeedSequence(state["rng"]["state"]["state"])
    schedule = arrays["commands"], arrays["change_step"]
    envs = migrate_episode_states(arrays | state["physics"]) | {
        "episode": {
            "termination_reason": arrays["ending"],
            "terrain_type": arrays["kind"],
            "seed": seed_sequence.generate_state(num_envs, np.uint64),
            "strength": state["proprioception"]["strength"][:, 0].astype(np.float64),
            "commanded_m": _compute_commanded_m(*schedule, episode_steps),
            "newest_pose": np.full(num_envs, state["history"]["newest"]),
        },
        "schedule": _migrate_schedule(*schedule),
        "terrain": terrain,
        "sensors": _migrate_sensors(state),
        "poses": {name: values.swapaxes(0, 1) for name, values in poses.items()},
    }
    boxes = _migrate_boxes(state["ground"]["boxes"], terrain["box_count"])
    return {"envs": envs, "boxes": boxes, "rng": state["rng"]}
