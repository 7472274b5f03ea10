"""The locomotion environment: a batch of robots, each in an episode of its own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike

from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.sim.cameras import DepthCameras
from omniloco_ray.sim.env_batch import EnvBatch
from omniloco_ray.sim.graphics import import_mujoco
from omniloco_ray.sim.kernels.commands import advance_command, replace_command
from omniloco_ray.sim.kernels.episode import apply_action, finish_step, start_push
from omniloco_ray.sim.kernels.height_map import COLUMNS, ROWS, draw_height_map
from omniloco_ray.sim.kernels.kinematics import write_frames
from omniloco_ray.sim.kernels.privileged import get_privileged_size, write_privileged_observation
from omniloco_ray.sim.kernels.proprioception import write_observation
from omniloco_ray.sim.kernels.reset import resume_episode
from omniloco_ray.sim.kernels.rewards import REWARD_TERMS
from omniloco_ray.sim.named_fields import pack_fields, unpack_fields
from omniloco_ray.sim.physics import FastPhysics, PhysicsBackend
from omniloco_ray.sim.protocol import Sensor
from omniloco_ray.sim.rewards import (
    StepFunction,
    StepState,
    evaluate_user_function,
    resolve_observations,
    resolve_reward_terms,
    resolve_termination,
)
from omniloco_ray.sim.scenario import RandomScenarios, Scenario, ScenarioSource
from omniloco_ray.sim.settings import MAX_NUM_ENVS, EnvSettings, Simulator
from omniloco_ray.sim.terminations import FIRST_FALL, TerminationReason
from omniloco_ray.sim.terrain import HALF_SIDE_M, Terrain, extend_borders
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.schema import UserError

# Allows for a robot that overshoots its command, and for what its sensors see ahead.
_BORDER_MARGIN_M = 3.0


def _can_reach_border(settings: EnvSettings) -> bool:
    """Return whether the fastest command takes the robot near the map's border in an episode."""
    top_speed_m_s = np.hypot(*np.abs(settings.commands.ranges[:2]).max(axis=1))
    distance_m = top_speed_m_s * settings.episode.steps * POLICY_STEP_S
    return bool(distance_m > HALF_SIDE_M - _BORDER_MARGIN_M)


def _make_physics(simulator: Simulator, batch: EnvBatch) -> PhysicsBackend:
    if simulator not in get_args(Simulator):
        raise UserError(
            f"There is no simulator {simulator!r}. Choose from {', '.join(get_args(Simulator))}."
        )
    if simulator == "fast":
        return FastPhysics(batch)
    # Imported here so that training workers need not load MuJoCo.
    import_mujoco()
    from omniloco_ray.sim.mujoco_backend import MujocoPhysics

    return MujocoPhysics(batch)


def _get_read_only_view(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class LocomotionVecEnv:
    """A `VecEnv` for any robot, simulator and source of scenarios.

    The attributes that are arrays are live, read-only views with the environments on axis 0.
    """

    def __init__(
        self,
        settings: EnvSettings,
        num_envs: int,
        seed: int | np.random.SeedSequence | None = None,
        simulator: Simulator = "fast",
        scenarios: ScenarioSource | None = None,
        robot: RobotModel = CASSIE,
    ) -> None:
        if not 1 <= num_envs <= MAX_NUM_ENVS:
            raise UserError(f"num_envs must be from 1 to {MAX_NUM_ENVS}, got {num_envs}.")
        self.settings, self.num_envs, self.robot = settings, num_envs, robot
        self.rng = np.random.default_rng(seed)
        """Draws the scenarios, and the seeds of the episodes' own random numbers."""
        self.scenarios = scenarios or RandomScenarios(settings.terrain, settings.commands)
        self.batch = batch = EnvBatch(robot, settings, num_envs)
        """Writable state, for the simulator's own modules and their tests."""
        self.physics = _make_physics(simulator, batch)
        self.cameras = DepthCameras(batch, settings.cameras)
        self._extends_borders = _can_reach_border(settings)

        envs = _get_read_only_view(batch.envs)
        self.robot_states, self.gaits = envs["robot"], envs["gait"]
        """Records with the fields that `kernels/records.py` lists."""
        self.episode_steps, self.actions = envs["progress"]["steps"], envs["progress"]["action"]
        self.terrain_types = envs["episode"]["terrain_type"]
        self.objectives = envs["episode"]["objective"]
        """Each terrain's `Objective`."""
        self.episode_seeds = envs["episode"]["seed"]
        """Differs from one episode to the next."""
        self.commanded_distances_m = envs["episode"]["commanded_m"]
        """What each whole episode asks for, whether or not the robot falls."""
        self.box_counts = envs["terrain"]["box_count"]
        self.wave_counts = envs["terrain"]["wave_count"]
        self._previous_actions = envs["progress"]["previous_action"]
        self._termination_reasons = batch.envs["episode"]["termination_reason"]

        terms, built_in = resolve_reward_terms(settings.reward), list(REWARD_TERMS)
        self.reward_names = list(terms)
        self._user_terms = {name: term for name, term in terms.items() if term}
        indices = [-1 if term else built_in.index(name) for name, term in terms.items()]
        batch.settings["reward_terms"][0, : len(terms)] = indices
        self.term_rewards = np.zeros((num_envs, len(terms)), np.float32)
        """Each of `reward_names`' weighted part of the last reward."""
        self._user_observations = resolve_observations(settings)
        self.observation_size = robot.observation_size + sum(settings.extra_observations.values())
        self._user_termination = resolve_termination(settings)
        self.set_curriculum(randomisation_scale=1, penalty_scale=1)

    @property
    def termination_reasons(self) -> np.ndarray:
        """(num_envs,) `TerminationReason` values."""
        return self._termination_reasons.copy()

    @property
    def running(self) -> np.ndarray:
        """(num_envs,) true where the episode has not ended."""
        return self._termination_reasons == TerminationReason.RUNNING.value

    @property
    def terminated(self) -> np.ndarray:
        """(num_envs,) true where the episode has ended in a fall."""
        return self._termination_reasons >= FIRST_FALL.value

    def set_curriculum(self, randomisation_scale: float, penalty_scale: float) -> None:
        """Scale `randomisation.strength` for new episodes, and every negative reward weight."""
        record = self.batch.settings[0]
        record["strength"] = randomisation_scale * self.settings.randomisation.strength
        weights = np.array([self.settings.reward[name] for name in self.reward_names])
        record["reward_weights"][: len(weights)] = np.where(weights < 0, penalty_scale, 1) * weights

    def set_blank_cameras(self, names: Collection[str]) -> None:
        """Make exactly the cameras `names` return no depth, from now on."""
        is_blank = [name in names for name in self.settings.cameras.mounts]
        self.batch.settings["camera_blank"][0, : len(is_blank)] = is_blank

    def _sample_scenario(self) -> Scenario:
        scenario = self.scenarios(self.rng)
        if self._extends_borders and scenario.terrain.extendable:
            return replace(scenario, terrain=extend_borders(scenario.terrain))
        return scenario

    def _expand_mask(self, mask: np.ndarray | None) -> np.ndarray:
        if mask is not None and np.shape(mask) != (self.num_envs,):
            raise UserError(f"mask has the shape {np.shape(mask)}; expected ({self.num_envs},).")
        return np.full(self.num_envs, True if mask is None else mask, bool)

    def _expand_rows(self, name: str, rows: ArrayLike, size: int) -> np.ndarray:
        """Return (num_envs, size) from one row or from all. Kernels do not check bounds."""
        if np.shape(rows) not in ((size,), (self.num_envs, size)):
            raise UserError(
                f"{name} has the shape {np.shape(rows)}; "
                f"expected ({size},) or ({self.num_envs}, {size})."
            )
        return np.full((self.num_envs, size), rows, np.float64)

    def reset(self, mask: np.ndarray | None = None) -> None:
        """Start new episodes where the (num_envs,) mask is true, or everywhere."""
        env_ids = np.flatnonzero(self._expand_mask(mask))
        if len(env_ids):
            scenarios = [self._sample_scenario() for _ in env_ids]
            self.batch.start_episodes(env_ids, scenarios, int(self.rng.integers(2**63)))
            self.physics.reset(env_ids)

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Apply (num_envs, motors) offsets from the standing pose in rad; return the rewards."""
        was_running = self.running
        self.batch.launch(
            apply_action, self._expand_rows("actions", actions, self.robot.action_size)
        )
        self.physics.step()
        self.term_rewards = np.zeros(self.term_rewards.shape, np.float32)
        self.batch.launch(finish_step, self.term_rewards)
        if self._user_termination:
            self._apply_user_termination(self._user_termination, was_running)
        if self._user_terms:
            self._add_user_rewards(was_running & ~self.robot_states["diverged"])
        self.batch.launch(advance_command)
        return self.term_rewards.sum(axis=1)

    def _get_step_state(self) -> StepState:
        return StepState(
            self.robot_states, self.gaits, self.actions, self._previous_actions, self.terminated
        )

    def _apply_user_termination(self, function: StepFunction, was_running: np.ndarray) -> None:
        episode, state = self.settings.episode, self._get_step_state()
        label = f"termination '{episode.extra_termination}'"
        has_fallen = evaluate_user_function(label, function, state).astype(bool)
        mask = has_fallen & was_running & ~state.fell & (self.episode_steps > episode.grace_steps)
        self._termination_reasons[mask] = TerminationReason.USER.value
        if "fall" in self.reward_names:
            column = self.reward_names.index("fall")
            self.term_rewards[mask, column] = self.batch.settings["reward_weights"][0, column]

    def _add_user_rewards(self, mask: np.ndarray) -> None:
        state = self._get_step_state()
        for name, term in self._user_terms.items():
            column = self.reward_names.index(name)
            weight = self.batch.settings["reward_weights"][0, column]
            values = evaluate_user_function(f"reward term '{name}'", term, state)
            self.term_rewards[mask, column] = weight * values[mask]
            if not np.isfinite(self.term_rewards[:, column]).all():
                raise UserError(f"The reward term '{name}' gave a value that is not finite.")

    def truncate(self, mask: np.ndarray) -> None:
        """End the running episodes in the (num_envs,) mask as their time limit would."""
        self._termination_reasons[self.running & self._expand_mask(mask)] = (
            TerminationReason.TIME_LIMIT
        )

    def set_command(self, command: ArrayLike, mask: np.ndarray | None = None) -> None:
        """Hold a `Command`, or (num_envs, 4) of them, until the episodes in `mask` end."""
        commands = self._expand_rows("command", command, 4)
        if not np.isfinite(commands).all():
            raise UserError(f"A command must be finite, got {command!r}.")
        self.batch.launch(replace_command, self._expand_mask(mask), commands)

    def apply_push(
        self, force_n: ArrayLike, duration_s: float, mask: np.ndarray | None = None
    ) -> None:
        """Push the pelvises in `mask` with a (3,) or (num_envs, 3) force in the world's axes."""
        forces_n = self._expand_rows("force_n", force_n, 3)
        if not (np.isfinite(forces_n).all() and 0 < duration_s < np.inf):
            raise UserError(
                f"force_n must be finite and duration_s positive, got {force_n!r} and {duration_s}."
            )
        self.batch.launch(start_push, self._expand_mask(mask), forces_n, float(duration_s))

    @property
    def vision_lost(self) -> np.ndarray:
        """(num_envs,) true where `depth_faults.vision_loss_share` has blanked all cameras."""
        loss_steps = self.batch.envs["sensors"]["vision_loss_step"]
        return (loss_steps > 0) & (loss_steps <= self.episode_steps)

    def _read_kernel(self, kernel: Any, size: int, *arguments: Any) -> np.ndarray:
        values = np.empty((self.num_envs, size), np.float32)
        self.batch.launch(kernel, *arguments, values)
        return values

    def get_observations(self) -> np.ndarray:
        """Return (num_envs, observation_size) noisy readings, commands and extra observations."""
        observations = self._read_kernel(write_observation, self.robot.observation_size)
        if not self._user_observations:
            return observations
        parts = [observations]
        for name, function in self._user_observations.items():
            label, size = f"observation '{name}'", self.settings.extra_observations[name]
            parts.append(evaluate_user_function(label, function, self._get_step_state(), size))
            if not np.isfinite(parts[-1]).all():
                raise UserError(f"The {label} gave a value that is not finite.")
        return np.hstack(parts, dtype=np.float32)

    def get_privileged_observations(self) -> np.ndarray:
        """Return the critic's inputs, laid out by `kernels/privileged.py`."""
        return self._read_kernel(write_privileged_observation, get_privileged_size(self.robot))

    def get_height_maps(self, exact: bool = False) -> np.ndarray:
        """Return (num_envs, 60, 40) heights from the pelvis in m; back to front, right to left.

        Unless `exact`, they are delayed and shifted.
        """
        return self._read_kernel(draw_height_map, ROWS * COLUMNS, exact).reshape(-1, ROWS, COLUMNS)

    def get_depth_images(self) -> np.ndarray:
        """Return (num_envs, cameras, rows, columns) depth over `far_m`; 0 is unknown."""
        return self.cameras.render_clean_images()

    def read_sensor(self, sensor: Sensor) -> np.ndarray:
        """Return the readings of the sensor with that public name."""
        readers = {
            "height_map": self.get_height_maps,
            "depth": self.get_depth_images,
            "privileged": self.get_privileged_observations,
        }
        return readers[sensor]()  # type: ignore[operator]

    def get_terrain(self, index: int) -> Terrain:
        """Return a copy of an environment's terrain."""
        return self.batch.terrains.get_terrain(index)

    def get_body_frames(self) -> np.ndarray:
        """Return (num_envs,) records of the reduced model's body `origin`s and `axes`."""
        frames = np.zeros(self.num_envs, self.batch.dtypes.frames)
        self.batch.launch(write_frames, frames)
        return frames

    @property
    def episode_state_dtype(self) -> np.dtype:
        """The named fields of a row of `get_episode_states`."""
        records = self.batch.dtypes.episode_state
        fields = [(name, records[name]) for name in records.names or ()]
        if self.physics.state_dtype.names:
            fields.append(("physics", self.physics.state_dtype))
        return np.dtype(fields, align=True)

    def _get_record_bytes(self) -> np.ndarray:
        # numpy copies structured rows field by field, many times slower.
        size = self.batch.dtypes.episode_state.itemsize
        return self.batch.envs[:, None].view(np.uint8)[:, :size]

    def get_episode_states(self) -> np.ndarray:
        """Return (num_envs, bytes) copies of all that changes within an episode."""
        physics = np.frombuffer(self.physics.get_states().tobytes(), np.uint8)
        return np.hstack([self._get_record_bytes(), physics.reshape(self.num_envs, -1)])

    def resume_episodes(self, mask: np.ndarray, states: np.ndarray) -> None:
        """Continue the episodes in `mask` from earlier `states`, one row for each true entry."""
        mask, records = self._expand_mask(mask), self._get_record_bytes()
        records[mask], physics = np.split(states, [records.shape[1]], axis=1)
        physics_states = np.ndarray(len(states), self.physics.state_dtype, physics.tobytes())
        self.physics.set_states(np.flatnonzero(mask), physics_states)
        self.batch.launch(resume_episode, mask)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all that changes."""
        physics = unpack_fields(self.physics.get_states())
        return self.batch.state_dict() | {"physics": physics, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned. The other simulator's episodes are truncated."""
        self.batch.load_state_dict(state)
        self.rng.bit_generator.state = state["rng"]
        physics, physics_states = state.get("physics", {}), self.physics.get_states()
        if set(physics) != set(self.physics.state_dtype.names or ()):
            self.truncate(self.running)
            return
        pack_fields(physics, physics_states)
        # An environment that was never reset has no parameters yet.
        env_ids = np.flatnonzero(self.episode_seeds)
        self.physics.reset(env_ids)
        self.physics.set_states(env_ids, physics_states[env_ids])
