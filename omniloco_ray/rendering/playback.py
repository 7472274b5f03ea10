"""A policy in a single environment, with a command that the user can override."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.demo_scenarios import make_demo_scenarios
from omniloco_ray.evaluation.episodes import make_controller
from omniloco_ray.evaluation.policy_env import HEIGHT_KEY, make_policy_env
from omniloco_ray.evaluation.route_follower import RouteFollower, compute_start_yaw_rad
from omniloco_ray.policy.networks import Policy
from omniloco_ray.rendering.hits import Hit, HitLog
from omniloco_ray.rendering.sensor_recorder import SensorRecorder
from omniloco_ray.rendering.snapshot import Snapshot, take_snapshot
from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.robot_settings import convert_height
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.settings import Simulator
from omniloco_robot.common.commands import Command, CommandRanges
from omniloco_robot.common.schema import UserError

COMMAND_INCREMENTS = (0.1, 0.1, 0.1, 0.05)
"""How far a key changes each field of `Command`."""
_COMMAND_NAMES = ("VX", "VY", "YAW_RATE", "HEIGHT")


def _check_command(command: list[float], ranges: CommandRanges) -> None:
    for name, value, (minimum, maximum) in zip(
        _COMMAND_NAMES, command, ranges.ranges, strict=False
    ):
        if not minimum <= value <= maximum:
            raise UserError(
                f"{name} is {value}, but this policy was trained from {minimum} to {maximum}."
            )


@dataclass(frozen=True)
class PlaybackOptions:
    """All that determines a playback, apart from its policy."""

    task_name: str
    command: list[float] | None
    """With one, the robot starts facing +x and holds it; with None, it follows the task."""
    duration_s: float
    seed: int
    simulator: Simulator


class Playback:
    """Steps one robot under a policy, for the viewers and for videos."""

    def __init__(self, policy: Policy, options: PlaybackOptions) -> None:
        task_name, command = options.task_name, options.command
        _check_command(command or [], policy.spec.commands)
        self.policy, self.options = policy, options
        self.is_steered = command is not None
        """Whether the command is the user's."""
        self._task = replace(protocol.get_task(task_name), duration_s=options.duration_s)
        self._route = self._task.route if command is None else None
        self._follower: RouteFollower | None = None
        scenarios = make_demo_scenarios(task_name, facing_x=command is not None)

        def sample_scenario(rng: np.random.Generator) -> Scenario:
            if command is None:
                return scenarios(rng)
            held = Command(*command)
            if len(command) < len(held):
                held = held._replace(height_m=convert_height(held.height_m, policy.robot))
            return replace(scenarios(rng), schedule=CommandSchedule.from_command(held))

        overrides = {} if command is None else {HEIGHT_KEY: policy.spec.commands.height_m}
        seed = protocol.derive_seed(options.seed, task_name)
        self.env = make_policy_env(
            policy.spec, self._task, overrides, 1, seed, options.simulator, sample_scenario
        )
        self.reset()
        # Later episodes reuse the terrain, because the viewer's model is compiled once.
        self.terrain = self.env.get_terrain(0)
        self.env.scenarios = lambda rng: Scenario(
            self.terrain,
            compute_start_yaw_rad(self._route) if self._route else 0.0,
            CommandSchedule.from_command(Command(*self.command)),
        )

    @property
    def command(self) -> np.ndarray:
        """(4,) the current values of the fields of `Command`."""
        return self.env.gaits["command"][0].copy()

    @property
    def hits(self) -> list[Hit]:
        """The current episode's hits so far."""
        return self._hit_log.hits

    def _take_snapshot(self) -> None:
        self.snapshot = take_snapshot(self.env, 0, self._recorder.readings)
        """The state after the latest step."""
        self._hit_log.add_snapshot(self.snapshot)

    def run_episode(self) -> Iterator[Snapshot]:
        """Yield a snapshot after each step, until the episode ends."""
        while self.env.running[0]:
            self.step()
            yield self.snapshot

    def set_command(self, command: np.ndarray) -> None:
        """Override the command, clipped to the policy's trained ranges, and leave the route."""
        self.is_steered = True
        self._route = self._follower = None
        self.env.set_command(np.clip(command, *np.transpose(self.policy.spec.commands.ranges)))

    def stop_walking(self) -> None:
        """Command zero velocities, at the current height."""
        self.set_command(self.command * np.array([0, 0, 0, 1]))

    def step(self) -> None:
        """Advance by one policy step. Reaching the end of the route ends the episode."""
        step_index = int(self.env.episode_steps[0])
        if self._follower:
            self._follower.steer_robots(self.env)
        if self._task.disturb:
            self._task.disturb(self.env, step_index)
        self.env.step(self._recorder.compute_actions(self._controller, step_index))
        if self._follower:
            self.env.truncate(self._follower.update_progress(self.env))
        self._take_snapshot()

    def reset(self) -> None:
        """Start a new episode with the same terrain, and the same command or route."""
        self.env.reset()
        self._controller = (self._task.make_controller or make_controller)(self.policy, 1)
        ranges = self.policy.spec.commands
        self._follower = RouteFollower([self._route], ranges) if self._route else None
        self._recorder = SensorRecorder(self.env)
        self._hit_log = HitLog(self.env.get_terrain(0))
        self._take_snapshot()
