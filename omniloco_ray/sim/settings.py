"""Settings of the environment. The defaults are the teacher's; presets override them by stage."""

import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from omniloco_ray.robots.model import CASSIE_MIN_HEADROOM_M
from omniloco_ray.sim.kernels.records import MAX_COMMANDS, MAX_DELAY_S
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.commands import CommandRanges
from omniloco_robot.common.schema import (
    Count,
    CountRange,
    Fraction,
    NonNegative,
    NonNegativeRange,
    Positive,
    PositiveRange,
    SettingsModel,
    expand_user_path,
)

MAX_NUM_ENVS = 65_536
ExtraObservations = dict[str, Annotated[int, Field(ge=1, le=4096)]]
Simulator = Literal["fast", "reference"]


def is_course_file(name: str) -> bool:
    """Return whether a terrain's name is that of a course file."""
    return name.lower().endswith(".toml")


def resolve_course_path(name: str, directory: Path) -> str:
    """Make a course file's name absolute, so that workers and later runs find it."""
    return str((directory / expand_user_path(name)).resolve()) if is_course_file(name) else name


def _limit_range(unit: str, minimum: float = 0, maximum: float = math.inf) -> AfterValidator:
    def check_range(value_range: tuple[float, float]) -> tuple[float, float]:
        low, high = value_range
        if low < minimum:
            raise ValueError(f"the minimum is {minimum} {unit}, got {low}")
        if high > maximum:
            raise ValueError(f"the limit is {maximum} {unit}, got {high}")
        return value_range

    return AfterValidator(check_range)


_DelayRange = Annotated[NonNegativeRange, _limit_range("s", maximum=MAX_DELAY_S)]


class TerrainSettings(SettingsModel):
    """Terrain types and their sizes at full difficulty (the paper's Table I)."""

    mix: dict[str, NonNegative] = Field(
        {"flat": 0.03, "hills": 0.07, "blocks": 0.35, "ridges": 0.2, "stairs": 0.35}
    )
    """Weight of each type: a built-in name, a course's .toml file or `module:function`."""
    ridge_height_m: PositiveRange = (0.05, 0.6)
    stair_height_m: PositiveRange = (0.05, 0.2)
    stair_length_m: Annotated[PositiveRange, _limit_range("m", minimum=0.05)] = (0.25, 0.4)
    stair_steps: Annotated[CountRange, _limit_range("steps", maximum=10_000)] = (4, 28)
    block_size_m: Annotated[PositiveRange, _limit_range("m", maximum=10)] = (0.4, 1.0)
    block_height_m: PositiveRange = (0.05, 0.4)
    ledge_height_m: tuple[Positive, Positive, Positive] = (0.55, 0.4, 0.26)
    """The tallest of the ledges that are met forward, sideways and backward."""
    hill_slope: Annotated[float, Field(gt=0, le=0.35)] = 0.25
    """Bound on the hills' rise over run."""
    start_high_share: Fraction = 0.3
    """Fraction of stair episodes that start on a top landing, to train descents."""
    ramp_slope_deg: Annotated[PositiveRange, _limit_range("degrees", maximum=45)] = (3, 25)
    gap_width_m: Annotated[PositiveRange, _limit_range("m", maximum=1)] = (0.05, 0.4)
    gap_depth_m: PositiveRange = (0.4, 1.5)
    drop_height_m: PositiveRange = (0.8, 2.0)
    wall_height_m: PositiveRange = (0.8, 2.5)
    stair_width_m: Annotated[PositiveRange, _limit_range("m", minimum=0.8)] = (1.2, 2.5)
    """Of `narrow_stairs` and `walled_stairs`."""

    @field_validator("mix")
    @classmethod
    def _check_weights(cls, mix: dict[str, float]) -> dict[str, float]:
        if not sum(mix.values()) > 0:
            raise ValueError("give at least one terrain a weight above 0")
        return {name: weight for name, weight in mix.items() if weight > 0}


class CommandSettings(CommandRanges):
    """What the robot is asked to do."""

    mode_shares: tuple[NonNegative, NonNegative, NonNegative, NonNegative] = (0.05, 0.05, 0.6, 0.3)
    """Weights of: a zero command, turn in place, walk, walk and turn."""
    tall_share: Fraction = 0.7
    """Fraction of commands whose height is drawn from the top third of its range."""
    change_step: CountRange = (200, 250)
    """Steps from the start, or from one change of command, to the next change."""
    changes: Annotated[int, Field(ge=0, lt=MAX_COMMANDS)] = 1
    """How many times the command is drawn again in an episode."""
    zero_command: Literal["step", "stand"] = "step"
    """What the rewards ask for under a zero command: stepping in place, or standing still."""
    aimed_share: Fraction = 0.6
    """Fraction of episodes whose first command points square at the obstacles."""

    @field_validator("mode_shares")
    @classmethod
    def _check_mode_weights(cls, weights: tuple[float, ...]) -> tuple[float, ...]:
        if not sum(weights) > 0:
            raise ValueError("give at least one mode a weight above 0")
        return weights


class EpisodeSettings(SettingsModel):
    """Length, terminations and pushes."""

    steps: Count = 450
    max_tilt_deg: Positive = 15
    overspeed_m_s: Positive = 1.0
    """Horizontal speed beyond the command's that ends an episode."""
    min_headroom_m: NonNegative = CASSIE_MIN_HEADROOM_M
    """Lowest pelvis height over the terrain directly beneath."""
    grace_steps: Annotated[int, Field(ge=0)] = 30
    """Terminations are ignored for this many steps."""
    extra_termination: str | None = None
    """A `module:function` that says which robots have fallen, besides the limits above."""
    pushes_per_s: NonNegative = 0.0
    push_force_n: NonNegativeRange = (20, 100)
    push_duration_s: NonNegativeRange = (0.1, 0.24)
    substeps: Annotated[int, Field(ge=3, le=40)] = 4
    """Physics steps of the fast simulator in each 20 ms policy step."""


class RandomisationSettings(SettingsModel):
    """Differences between robots (the paper's Table II and more), and sensor noise."""

    strength: Fraction = 1.0
    """Scales every range here towards the nominal robot; 0 switches randomisation off."""
    mass_scale: PositiveRange = (0.75, 1.25)
    centre_shift_m: NonNegative = 0.01
    spring_shift_nm: Annotated[float, Field(ge=0, lt=1250)] = 500
    damping_scale: NonNegativeRange = (0.5, 3.5)
    friction: NonNegativeRange = (0.6, 1.2)
    efficiency: PositiveRange = (0.9, 1.0)
    torque_delay_s: NonNegativeRange = (0.0005, 0.003)
    latency_s: NonNegativeRange = (0.0, 0.01)
    """From reading the sensors to the new PD targets taking effect."""
    encoder_offset_rad: NonNegative = 0.05
    imu_tilt_deg: NonNegativeRange = (0.0, 0.0)
    """The IMU's mounting error, about a random horizontal axis."""
    payload_kg: NonNegativeRange = (0.0, 0.0)
    """A mass on top of the pelvis."""
    payload_shift_m: NonNegative = 0.05
    """Largest offset of the payload, forward and sideways."""
    tilt_noise_rad: NonNegative = 0.02
    """This and the next three are standard deviations, drawn at every step."""
    gyro_noise_rad_s: NonNegative = 0.05
    angle_noise_rad: NonNegative = 0.01
    speed_noise_rad_s: NonNegative = 0.1
    map_shift_m: NonNegative = 0.05
    """Horizontal error of the height map, drawn for the episode and again for each step."""
    map_height_shift_m: NonNegative = 0.1
    """Vertical error of the height map, drawn for the episode."""
    map_height_jitter_m: NonNegative = 0.02
    """Vertical error of the height map, drawn for each step."""
    map_delay_s: _DelayRange = (0.02, 0.1)

    @model_validator(mode="after")
    def _check_total_delay(self) -> Self:
        if self.latency_s[1] + self.torque_delay_s[1] > 0.0195:
            raise ValueError("latency_s and torque_delay_s must add up to at most 0.0195 s")
        return self


class DepthFaultSettings(SettingsModel):
    """Faults of the depth cameras. `randomisation.strength` scales these too."""

    latency_s: _DelayRange = (0.0, 0.04)
    mount_shift_m: NonNegative = 0.01
    mount_turn_deg: NonNegative = 1.0
    fov_shift_deg: Annotated[float, Field(ge=0, le=5)] = 1.0
    jitter_deg: NonNegative = 0.5
    """Random rotation of each frame."""
    noise_m: NonNegative = 0.01
    """Standard deviation at one metre, growing in proportion to depth."""
    range_noise_m: NonNegative = 0.0
    """Likewise, growing with the square of depth, as stereo's does."""
    scale_error: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Largest relative error of a camera's depths, drawn for the episode."""
    stereo_baseline_m: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """Gives shadows beside edges, and a blank band on the left. A D455's is 0.095."""
    dropout_share: Fraction = 0.02
    """Fraction of pixels with no reading."""
    patch_share: Fraction = 0.1
    """Fraction of frames that lose a rectangle of up to a third of each side."""
    hole_share: Fraction = 0.0
    """Fraction of the time for which a camera has a lasting rectangular hole."""
    hole_size: Fraction = 0.7
    """Largest side of such a hole, as a fraction of the image's."""
    hole_duration_s: Annotated[float, Field(gt=0, le=3600)] = 2.0
    far_blank_share: Fraction = 0.0
    """Fraction of each image's rows, from the top, that have no reading."""
    vision_loss_share: Fraction = 0.0
    """Fraction of episodes in which all cameras fail, until the episode ends."""
    vision_loss_s: NonNegativeRange = (1.0, 8.0)
    """Time of that failure."""
    missing_camera_share: Fraction = 0.05
    """Fraction of episodes in which one camera gives nothing."""


class EnvSettings(SettingsModel):
    """All that defines an environment, apart from its robot and its simulator."""

    terrain: TerrainSettings = TerrainSettings()
    commands: CommandSettings = CommandSettings()
    episode: EpisodeSettings = EpisodeSettings()
    randomisation: RandomisationSettings = RandomisationSettings()
    cameras: CameraSettings = CameraSettings()
    depth_faults: DepthFaultSettings = DepthFaultSettings()
    reward: dict[str, float] = Field(
        {
            "velocity": 1.0,
            "progress": 1.0,
            "yaw_rate": 0.3,
            "heading": 0.4,
            "tilt": 0.4,
            "height": 0.4,
            "single_stance": 0.5,
            "swing": 2.0,
            "air_time": 4.0,
            "clearance": 0.15,
            "foot_angles": 0.15,
            "foot_blocked": -12.0,
            "toe_hit": -0.5,
            "conrod_hit": -0.5,
            "action_rate": -0.1,
            "power": -0.0005,
            "joint_range": -2.0,
        }
    )
    """Weight of each term: a built-in name or `module:function`. 0 leaves a term out."""
    extra_observations: ExtraObservations = Field({})
    """The number of values that each `module:function` appends to the observation."""
