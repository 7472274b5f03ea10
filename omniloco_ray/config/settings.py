"""Settings of a stage's training."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from omniloco_ray.policy.settings import NetworkSettings
from omniloco_ray.sim.settings import MAX_NUM_ENVS, EnvSettings, Simulator
from omniloco_robot.common.schema import (
    Count,
    CountRange,
    Fraction,
    NonNegative,
    Positive,
    Range,
    SettingsModel,
)


def _to_schedule_points(value: Any) -> Any:
    # The command line wraps a single number in a list.
    points = value if isinstance(value, list | tuple) else [value]
    return [point if isinstance(point, list | tuple) else (0, point) for point in points]


Schedule = Annotated[
    tuple[tuple[NonNegative, NonNegative], ...],
    BeforeValidator(_to_schedule_points),
    Field(min_length=1),
]
"""A number, or [samples, value] points that are interpolated linearly."""
EnvCount = Annotated[int, Field(ge=1, le=MAX_NUM_ENVS)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ChunkSteps = Annotated[int, Field(ge=1, le=2000)]
InheritableKey = Literal[
    "curriculum.start_level",
    "dagger.copy_teacher",
    "dagger.relabel_leftward_m_s",
    "network.blind_width",
    "network.depth_encoder",
    "network.map_start",
    "ppo.critic_width",
    "ppo.deviation_rad",
    "ppo.learning_rate",
]
"""Settings whose defaults are overridden by the policy of --init, --blind or --teacher."""


class LearnerSettings(SettingsModel):
    """Device, precision and optimiser of the gradient updates."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of gradient computation. `auto` selects bf16 if the processor supports it."""
    optimiser: Literal["muon", "adam"] = "muon"
    """`muon` orthogonalises the updates of hidden matrices, and uses Adam on the rest."""
    max_gradient_norm: Positive = 1.0
    extra_losses: dict[str, float] = Field({})
    """The weight of each `module:function` that is added to the loss."""


class PpoSettings(SettingsModel):
    """Hyperparameters of proximal policy optimisation."""

    robots: EnvCount = 1024
    """Number of environments over all workers; see also `worker_robots`."""
    chunk_steps: ChunkSteps = 25
    """Steps per environment in an iteration, and the length of backpropagation through time."""
    epochs: Count = 2
    minibatches: Count = 4
    retries: Annotated[int, Field(ge=0, le=100)] = 0
    """Number of times that an environment is rewound to a saved state after a fall."""
    rewind_steps: CountRange = (50, 50)
    """Range of the rewind distance. Retries cycle through the chunk starts in this range."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.98
    gae_lambda: Fraction = 0.95
    clip: Positive = 0.2
    learning_rate: Positive = 5e-4
    """The actor's initial learning rate. Unless it is set, --init supplies it."""
    target_kl: Schedule = ((0, 0.02),)
    """KL divergence per iteration that the learning rate adapts to; 0 keeps the rate fixed."""
    critic_learning_rate: Positive = 1e-3
    critic_width: Annotated[int, Field(ge=8, le=4096)] = 192
    """Width of the critic's first layer. Unless it is set, --init supplies it."""
    deviation_rad: Positive = 0.16
    """Initial standard deviation of the action noise. Unless it is set, --init supplies it."""
    learn_deviation: bool = True
    min_deviation_rad: Schedule = ((0, 0.0),)
    """Lower bound on each motor's noise. Noise near zero collapses the adaptive learning rate."""
    entropy_weight: Schedule = ((0, 0.005),)
    mirror_weight: NonNegative = 4.0
    mirror_share: Annotated[float, Field(gt=0, le=1)] = 0.125
    """Fraction of the environments that the mirror loss is computed on."""
    prediction_weight: NonNegative = 0.3
    """Loss weight of an auxiliary head that predicts velocity, foot contact and foot maps."""
    predict_heading: bool = False
    """Predict the heading error too. No sensor measures it, so the actor learns to integrate."""
    encoder_learning_share: Fraction = 0.0
    """The map encoder's learning rate as a fraction of the actor's; 0 freezes it."""


class DaggerSettings(SettingsModel):
    """Hyperparameters of the student's distillation with DAgger."""

    robots: EnvCount = 256
    """Number of environments over all workers; see also `worker_robots`."""
    chunk_steps: ChunkSteps = 10
    minibatch_chunks: Count = 64
    updates: Count = 6
    """Minibatches in an iteration."""
    replay_mb: Annotated[float, Field(ge=1, le=65_536)] = 400
    learning_rate: Schedule = ((0, 1e-3),)
    recurrent_learning_share: Fraction = 0.1
    """The differential network's learning rate as a fraction of `learning_rate`."""
    grid_learning_scale: Positive = 5.0
    """The `grid` depth encoder's learning rate as a multiple of `learning_rate`."""
    teacher_share: Schedule = ((0, 1.0), (50_000, 0.0))
    """Fraction of the environments that execute the teacher's actions."""
    copy_teacher: bool = True
    """Initialise the differential network from the teacher's."""
    init_encoder_only: bool = False
    """Load only the depth encoder from --init, to warm-start the student of a new teacher."""
    action_weight: NonNegative = 50.0
    embedding_weight: NonNegative = 5.0
    relabelled_copies: Annotated[int, Field(ge=0, le=64)] = 2
    """Copies of each trajectory under resampled commands; 0 disables relabelling."""
    relabel_weight: NonNegative = 1.0
    relabel_leftward_m_s: Range = (-0.45, 0.45)
    """Unless it is set, it is limited to the teacher's range."""


class CurriculumSettings(SettingsModel):
    """Progression of terrain difficulty, randomisation and penalties."""

    start_level: Fraction = 0.1
    """Initial difficulty of every terrain type; 1 is the full range. Unless it is set,
    --init or a student's teacher supplies the levels."""
    pass_share: Fraction = 0.5
    """A terrain type's level rises while the fraction of passed episodes exceeds this."""
    step: Fraction = 0.004
    """Change of level for each episode; 0 freezes the levels."""
    randomisation: Schedule = ((0, 1.0),)
    """Scales `randomisation.strength` during training."""
    penalties: Schedule = ((0, 1.0),)
    """Scales every negative reward weight, so that penalties can grow once the policy walks."""


class Phase(SettingsModel):
    """Overrides that apply from a sample count onward. Every extra key is a setting."""

    model_config = ConfigDict(extra="allow")

    from_samples: Count
    """The policy's total sample count, including its samples before --init."""


class Settings(EnvSettings):
    """All settings of one training stage."""

    samples: Count = 100_000_000
    """Stop the stage after this many policy steps."""
    minutes: Positive | None = None
    """Stop the stage after this much training time."""
    core_minutes: Positive | None = None
    """Stop the stage after this much CPU time, over all its processes."""
    workers: Annotated[int, Field(ge=0, le=10_000)] | None = None
    """Ray rollout workers; the free CPUs by default. 0 trains in this process, without Ray."""
    worker_robots: EnvCount = 32
    """Minimum environments per worker. With many workers this, not `robots`, sets the batch."""
    straggler_s: Positive = 2
    """Accumulated delay at which a slow worker is excluded, for ten times this duration."""
    sim: Simulator = "fast"
    """The simulator that trains: `fast`, or `reference` for MuJoCo, which is far slower."""
    seed: Seed = 0
    """Seed of the initial weights and of the training episodes."""
    checkpoint_s: Positive = 60
    """Interval between checkpoints."""
    probe_samples: Annotated[int, Field(ge=0)] = 10_000_000
    """Samples between evaluations on the courses; every fourth has the field suite. 0: none."""
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    ppo: PpoSettings = PpoSettings()
    dagger: DaggerSettings = DaggerSettings()
    curriculum: CurriculumSettings = CurriculumSettings()
    phases: Annotated[tuple[Phase, ...], Field(max_length=100)] = ()
    """Each has `from_samples`, and the settings that apply from then on. [] removes all phases."""
    explicit_keys: tuple[InheritableKey, ...] = ()
    """Filled in automatically: the settings that you set, which no policy may override."""

    @field_validator("phases")
    @classmethod
    def _check_phase_order(cls, phases: tuple[Phase, ...]) -> tuple[Phase, ...]:
        if any(earlier.from_samples >= later.from_samples for earlier, later in pairwise(phases)):
            raise ValueError("from_samples must increase from phase to phase")
        return phases

    @field_validator("ppo", "dagger", "curriculum")
    @classmethod
    def _check_schedule_order(cls, section: SettingsModel) -> SettingsModel:
        for name, value in section:
            if isinstance(value, tuple) and isinstance(value[0], tuple):
                samples = [point[0] for point in value]
                if samples != sorted(set(samples)):
                    raise ValueError(f"the samples of the schedule {name} must increase")
        return section

    @model_validator(mode="after")
    def _check_chunk_steps(self) -> Self:
        if self.dagger.chunk_steps % self.cameras.frame_steps:
            raise ValueError("dagger.chunk_steps must be a multiple of cameras.frame_steps")
        return self

    @model_validator(mode="after")
    def _check_iteration_size(self) -> Self:
        frame_count = self.dagger.robots * self.dagger.chunk_steps // self.cameras.frame_steps
        ppo = self.ppo
        saved_state_count = (
            ppo.robots * math.ceil(ppo.rewind_steps[1] / ppo.chunk_steps) if ppo.retries else 0
        )
        for size, limit, description in (
            (ppo.robots * ppo.chunk_steps, 2**23, "samples of ppo.robots x chunk_steps"),
            (saved_state_count, 2**20, "saved states of ppo.robots x rewind_steps / chunk_steps"),
            (
                frame_count * math.prod(self.cameras.shape),
                2**32,
                "pixels of dagger.robots' cameras",
            ),
        ):
            if size > limit:
                raise ValueError(
                    f"an iteration has {size:,} {description}, and the limit is {limit:,}"
                )
        return self
