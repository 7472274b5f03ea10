"""All that a learner or worker needs to build its copy of a stage's networks."""

import math
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np
import torch

from omniloco_ray.config.loading import expand_phases, flatten_dict
from omniloco_ray.config.settings import InheritableKey, Schedule, Settings
from omniloco_ray.learn.inheritance import (
    adapt_weights,
    check_extra_observations,
    get_sampled_ranges,
    intersect_range,
    select_weights,
)
from omniloco_ray.learn.loss_module import resolve_extra_losses
from omniloco_ray.policy.files import StoredPolicy, load_weights
from omniloco_ray.policy.networks import Policy
from omniloco_ray.policy.settings import ActorSpec, PolicySpec
from omniloco_ray.policy.stages import STAGE_DEFAULTS, Algorithm, EncoderSensor, Stage
from omniloco_ray.policy.trust import trust_hooks
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.robots.serialisation import is_same_robot
from omniloco_ray.sim.rewards import resolve_observations, resolve_reward_terms, resolve_termination
from omniloco_ray.sim.scenario import RandomScenarios
from omniloco_robot.common.schema import SettingsModel, UserError, prefix_errors

# The first entry of every seed's spawn key. Evaluation uses another, so it shares no episode.
_TRAINING_SEEDS = 0


def evaluate_schedule(schedule: Schedule, samples: int) -> float:
    """Interpolate a piecewise-linear schedule at `samples`."""
    return float(np.interp(samples, *np.transpose(schedule)))


def check_names(settings: Settings) -> None:
    """Raise on an unknown terrain, reward term or hook before any work starts."""
    resolve_observations(settings)
    resolve_extra_losses(settings.learner)
    trust_hooks([settings.network.core, settings.network.encoder, *settings.extra_observations])
    for index, phase_settings in enumerate(expand_phases(settings)):
        phase = f"phase {index}: " if index else ""
        with prefix_errors(f"{phase}terrain.mix"):
            RandomScenarios(phase_settings.terrain, phase_settings.commands)
        with prefix_errors(f"{phase}reward"):
            resolve_reward_terms(phase_settings.reward)
        resolve_termination(phase_settings)


def check_same_robot(source: str, stored: RobotModel, requested: RobotModel) -> None:
    """Raise unless `stored`, the robot of the policy or run `source`, is `requested`."""
    if stored.name != requested.name:
        raise UserError(
            f"{source} is for the robot '{stored.name}', but this run trains '{requested.name}'."
        )
    if not is_same_robot(stored, requested):
        raise UserError(
            f"{source} is for another version of the robot '{stored.name}': its robot file or "
            "MJCF model has changed. Name a stage directory of that version as the robot, or "
            "start again from 'train blind' with a new --out."
        )


def get_parent_stage(stage: Stage, settings: Settings, has_start: bool) -> Stage | None:
    """Return the stage whose policy a new run builds on, if it needs one."""
    defaults = STAGE_DEFAULTS[stage]
    # DAgger imitates its parent. PPO takes only the blind prior, which `start` already has.
    needs_prior = settings.network.blind_prior and not has_start
    return defaults.parent if defaults.algorithm == "dagger" or needs_prior else None


@dataclass(frozen=True)
class StageSpec:
    """A stage's settings and input policies. `stage` only selects defaults and seeds."""

    stage: Stage
    settings: Settings
    parent: StoredPolicy | None = None
    """The policy that supplies the blind prior, and that DAgger imitates."""
    start: StoredPolicy | None = None
    """The policy of --init."""
    algorithm_override: Algorithm | None = None
    sensor_override: EncoderSensor | None = None
    robot: RobotModel = CASSIE

    @property
    def algorithm(self) -> Algorithm:
        """The training algorithm: the stage's default unless overridden."""
        return self.algorithm_override or STAGE_DEFAULTS[self.stage].algorithm

    @property
    def sensor(self) -> EncoderSensor | None:
        """The sensor that selects the encoder: the stage's default unless overridden."""
        return self.sensor_override or STAGE_DEFAULTS[self.stage].sensor

    @property
    def teacher(self) -> StoredPolicy | None:
        """The policy to imitate, if the algorithm imitates one."""
        return self.parent if self.algorithm == "dagger" else None

    @property
    def env_settings(self) -> Settings:
        """The settings, with the teacher's extra observations if it has more than the student."""
        own = self.settings.extra_observations
        extra = max(own, self.teacher.spec.extra_observations if self.teacher else {}, key=len)
        return self.settings.model_copy(update={"extra_observations": extra})

    @property
    def _prior(self) -> ActorSpec:
        source = self._full_start or self.parent
        has_prior = self.sensor and self.settings.network.blind_prior
        return source.spec.blind_actor if source and has_prior else ActorSpec()

    def derive_seed(self, *key: int) -> np.random.SeedSequence:
        """Return the seed sequence for `key` within this stage's training."""
        index = list(STAGE_DEFAULTS).index(self.stage)
        return np.random.SeedSequence(self.settings.seed, spawn_key=(_TRAINING_SEEDS, index, *key))

    def get_initial_counter(self, name: str) -> float:
        """Return the `samples` or `core_seconds` that the policy of --init was trained for."""
        return self.start.training.get(name, 0) if self.start else 0

    @property
    def _full_start(self) -> StoredPolicy | None:
        encoder_only = self.teacher and self.settings.dagger.init_encoder_only
        return None if encoder_only else self.start

    def is_explicit(self, key: InheritableKey) -> bool:
        """Return whether the user set `key`, so that no policy may override it."""
        return key in self.settings.explicit_keys

    def get_policies(self) -> dict[str, StoredPolicy]:
        """Return `start` and `parent`, by the flag that names each."""
        policies = {"init": self.start} if self.start else {}
        return policies | ({self.parent.spec.stage: self.parent} if self.parent else {})

    def get_inherited_levels(self) -> dict[str, float]:
        """Return the terrain levels of the --init policy, or else of the teacher."""
        if self.is_explicit("curriculum.start_level"):
            return {}
        source = self._full_start or self.teacher
        return source.training.get("levels", {}) if source else {}

    def get_phase_index(self, samples: int) -> int:
        """Return the number of phases that have begun after `samples` samples of this run."""
        total_samples = self.get_initial_counter("samples") + samples
        return sum(phase.from_samples <= total_samples for phase in self.settings.phases)

    def get_phase_spec(self, index: int) -> Self:
        """Return a copy with the settings of the phase `index`."""
        return replace(self, settings=self._limit_commands(expand_phases(self.settings)[index]))

    def _limit_commands(self, settings: Settings) -> Settings:
        """Limit the commands to the teacher's ranges, outside which its labels are invalid."""
        if not self.teacher:
            return settings
        trained = get_sampled_ranges(self.teacher.spec.commands)
        ranges = {
            name: intersect_range(f"commands.{name}", getattr(settings.commands, name), value_range)
            for name, value_range in trained.items()
        }
        # The student imitates whatever the teacher does at a zero command.
        changes = ranges | {"zero_command": self.teacher.spec.commands.zero_command}
        update: dict[str, SettingsModel] = {
            "commands": settings.commands.model_copy(update=changes)
        }
        if not self.is_explicit(key := "dagger.relabel_leftward_m_s"):
            requested = settings.dagger.relabel_leftward_m_s
            value_range = intersect_range(key, requested, trained["leftward_m_s"])
            update["dagger"] = settings.dagger.model_copy(
                update={"relabel_leftward_m_s": value_range}
            )
        return settings.model_copy(update=update)

    def find_limited_ranges(self) -> dict[str, tuple[float, float]]:
        """Return the ranges that the teacher's ranges narrow in any phase, by dotted key."""
        limited: dict[str, tuple[float, float]] = {}
        for settings in expand_phases(self.settings):
            requested = dict(flatten_dict(settings.model_dump()))
            actual = flatten_dict(self._limit_commands(settings).model_dump())
            changed = {key: value for key, value in actual if value != requested[key]}
            limited |= {key: value for key, value in changed.items() if isinstance(value, tuple)}
        return limited

    def get_envs_per_worker(self, worker_count: int) -> int:
        """Return the number of environments in each of `worker_count` workers."""
        total = int(getattr(self.settings, self.algorithm).robots)
        return max(math.ceil(total / worker_count), min(total, self.settings.worker_robots))

    def _get_inherited_network(self) -> dict[InheritableKey, int | str]:
        """Return the network settings that the weights of `start` or `parent` determine."""
        inherited: dict[InheritableKey, int | str] = {}
        if self.sensor and (source := self._full_start or self.parent):
            inherited["network.blind_width"] = source.spec.network.blind_width
        if self.sensor == "height_map" and self.start:
            inherited["network.map_start"] = self.start.spec.network.map_start
        if self.sensor == "depth" and self.start:
            inherited["network.depth_encoder"] = self.start.spec.network.depth_encoder
        return inherited

    @property
    def critic_width(self) -> int:
        """The width of the critic of --init if it has one, and otherwise the setting."""
        if self.start and "auxiliary_networks" in self.start.training:
            return len(self.start.training["auxiliary_networks"]["critic.0.bias"])
        return self.settings.ppo.critic_width

    @property
    def _can_copy_teacher(self) -> bool:
        if not self.teacher or self._full_start:
            return False
        get_shape = attrgetter(
            "network.blind_prior",
            "network.differential_width",
            "network.core",
            "extra_observations",
        )
        return bool(get_shape(self.teacher.spec) == get_shape(self.settings))

    def check_policies(self) -> None:
        """Raise if `start` or `parent` cannot satisfy the settings of a new run."""
        settings = self.settings
        for flag, policy in self.get_policies().items():
            check_same_robot(f"The policy of --{flag}", policy.spec.robot, self.robot)
        for key, value in self._get_inherited_network().items():
            unused = key == "network.blind_width" and not settings.network.blind_prior
            requested = attrgetter(key)(settings)
            if self.is_explicit(key) and requested != value and not unused:
                raise UserError(
                    f"{key} = {requested} cannot apply: the weights that the {self.stage} "
                    f"inherits have {key} = {value}. Remove the setting, or name another policy."
                )
        copy_requested = self.is_explicit("dagger.copy_teacher") and settings.dagger.copy_teacher
        if self.teacher and copy_requested and not self._can_copy_teacher:
            raise UserError(
                "dagger.copy_teacher = true needs the teacher's network.differential_width, "
                "network.blind_prior, network.core and extra_observations, and with --init also "
                "dagger.init_encoder_only = true."
            )
        if self.is_explicit("ppo.critic_width") and self.critic_width != settings.ppo.critic_width:
            raise UserError(
                f"ppo.critic_width = {settings.ppo.critic_width} cannot apply: --init has a critic "
                f"of width {self.critic_width}. Remove the setting."
            )
        self._check_hooks()
        self.find_limited_ranges()
        self.build_policy()

    def _check_hooks(self) -> None:
        settings = self.settings
        extra = settings.extra_observations
        check_extra_observations(extra, self._prior.extra_observations, "the blind prior's")
        if self.teacher:
            shorter, longer = sorted((extra, self.teacher.spec.extra_observations), key=len)
            check_extra_observations(longer, shorter, "or the reverse for teacher and student")
        has_random_encoder = self.sensor and settings.network.encoder and not self.start
        if (
            has_random_encoder
            and self.algorithm == "ppo"
            and not settings.ppo.encoder_learning_share
        ):
            encoder = self.build_policy().encoder
            if any(weight.requires_grad for weight in encoder.parameters()):
                raise UserError(
                    f"The encoder '{settings.network.encoder}' would keep its initial weights. "
                    "Set ppo.encoder_learning_share above 0, or call its requires_grad_(False)."
                )

    def build_policy(self) -> Policy:
        """Build the initial policy, which is identical in every process."""
        settings = self._limit_commands(self.settings)
        torch.manual_seed(int(self.derive_seed().generate_state(1)[0]))
        inherited = self._get_inherited_network()
        network = settings.network.model_copy(
            update={key.removeprefix("network."): value for key, value in inherited.items()}
        )
        spec = PolicySpec(
            stage=self.stage,
            network=network,
            commands=settings.commands,
            cameras=settings.cameras,
            sensor=self.sensor,
            extra_observations=settings.extra_observations,
            prior=self._prior,
            robot=self.robot,
        )
        policy = Policy(spec)
        weights = adapt_weights(self.start, policy) if self.start else {}
        if self._full_start:
            load_weights(policy, weights)
        else:
            if self.start:
                load_weights(policy.encoder, select_weights(weights, "encoder"))
            if self.parent:
                self._copy_parent_weights(self.parent, policy)
        if not self._full_start or self.is_explicit("ppo.deviation_rad"):
            torch.nn.init.constant_(policy.log_std, math.log(settings.ppo.deviation_rad))
        return policy

    def _copy_parent_weights(self, parent: StoredPolicy, policy: Policy) -> None:
        if policy.has_prior:
            if not select_weights(parent.weights, "blind"):
                raise UserError(
                    "This teacher has no blind policy to inherit. Add --network.blind-prior false."
                )
            load_weights(policy.blind, select_weights(parent.weights, "blind"))
            size = self.robot.observation_size
            for name, values in select_weights(parent.weights, "normaliser").items():
                policy.normaliser.get_buffer(name)[:size] = torch.tensor(values[:size])
        if self.settings.dagger.copy_teacher and self._can_copy_teacher:
            load_weights(policy.differential, select_weights(parent.weights, "differential"))
