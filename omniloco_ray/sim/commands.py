"""The commands of an episode, and their random source."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from omniloco_ray.sim.kernels.records import MAX_COMMANDS
from omniloco_ray.sim.settings import CommandSettings
from omniloco_robot.common.commands import Command


@dataclass(frozen=True)
class CommandSchedule:
    """Commands that are fixed when an episode starts.

    A source that reacts to the robot calls the environment's `set_command` instead.
    """

    commands: tuple[Command, ...]
    change_steps: tuple[int, ...] = ()
    """The number of steps after which each command but the first takes effect."""

    def __post_init__(self) -> None:
        steps = (0, *self.change_steps)
        is_ascending = all(earlier < later for earlier, later in pairwise(steps))
        if not (len(steps) == len(self.commands) <= MAX_COMMANDS and is_ascending):
            raise ValueError(
                f"expected 1 to {MAX_COMMANDS} commands, and ascending positive change_steps for "
                f"all but the first; got {len(self.commands)} commands and {self.change_steps}"
            )

    @classmethod
    def from_command(cls, command: Command) -> Self:
        """Return the schedule that holds `command` for the whole episode."""
        return cls((command,))


def sample_categories(
    rng: np.random.Generator, weights: tuple[float, ...], count: int
) -> np.ndarray:
    """Return (count,) indices into `weights`, with probabilities proportional to them."""
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds, bounds[-1] * rng.random(count), side="right")


def sample_commands(settings: CommandSettings, rng: np.random.Generator, count: int) -> np.ndarray:
    """Return (count, 4) commands in the four modes, with the columns of `Command`."""
    low, high = np.array(settings.ranges).T
    fractions = rng.random((count, 4))
    is_tall = rng.random(count) < settings.tall_share
    fractions[is_tall, 3] = (2 + fractions[is_tall, 3]) / 3
    commands = low + fractions * (high - low)
    mode = sample_categories(rng, settings.mode_shares, count)
    commands[mode < 2, :2] = 0
    commands[mode % 2 == 0, 2] = 0
    return commands
