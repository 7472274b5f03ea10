"""Repeat one episode of an evaluation exactly, and keep a snapshot of each step."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.episodes import Controller
from omniloco_ray.evaluation.jobs import Job, prepare_batch
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.process import configure_single_core
from omniloco_ray.rendering.hits import Hit, HitLog
from omniloco_ray.rendering.sensor_recorder import SensorRecorder
from omniloco_ray.rendering.snapshot import Snapshot, take_snapshot
from omniloco_ray.sim.scenario import ScenarioSource
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.joints import POLICY_HZ
from omniloco_robot.common.schema import UserError

HOLD_STEPS = 2 * POLICY_HZ
"""How long a viewer shows the last state of an episode."""
_OUTCOME_KEYS = ("ending", "seconds", "covered_m")


@dataclass(frozen=True)
class Recording:
    """A finished episode."""

    terrain: Terrain
    snapshots: list[Snapshot]
    """The initial state, and the state after each step."""
    record: EpisodeRecord

    def select_last(self, duration_s: float | None) -> list[Snapshot]:
        """Return the snapshots of the last `duration_s` seconds, or all for None."""
        return self.snapshots[0 if duration_s is None else -1 - round(duration_s * POLICY_HZ) :]


class RecordingPlayer:
    """Steps through the snapshots of an episode, and starts again after a delay."""

    def __init__(self, terrain: Terrain, snapshots: Sequence[Snapshot]) -> None:
        self.terrain, self.snapshots = terrain, snapshots
        self._index = 0
        self._hit_log = HitLog(terrain)
        for snapshot in snapshots:
            self._hit_log.add_snapshot(snapshot)

    @property
    def hits(self) -> list[Hit]:
        """The hits up to the current state."""
        time_s = self.snapshot.time_s
        return [hit for hit in self._hit_log.hits if hit.time_s <= time_s]

    @property
    def snapshot(self) -> Snapshot:
        """The current state."""
        return self.snapshots[min(self._index, len(self.snapshots) - 1)]

    def step(self) -> None:
        """Advance by one policy step."""
        self._index = (self._index + 1) % (len(self.snapshots) + HOLD_STEPS)

    def seek_time(self, time_s: float) -> None:
        """Go to the state nearest to `time_s` after the start of the episode."""
        times_s = np.array([snapshot.time_s for snapshot in self.snapshots])
        self._index = int(np.abs(times_s - time_s).argmin())


def _locate_episode(
    jobs: Sequence[Job], records: Sequence[EpisodeRecord], episode_index: int
) -> tuple[Job, int]:
    """Return the job that ran a cell's episode, and the episode's index within that job."""
    counts = [job.shard.episode_count for job in jobs]
    if not any(counts):
        # The step search has a job for each direction, which decides its own episode count.
        groups = itertools.groupby(record["direction"] for record in records)
        counts = [len(list(group)) for _, group in groups]
    locations = [
        (job, index) for job, count in zip(jobs, counts, strict=False) for index in range(count)
    ]
    if not 0 <= episode_index < len(locations):
        raise UserError(
            f"There is no episode {episode_index} on {jobs[0].task_name}; "
            f"expected 0 to {len(locations) - 1}."
        )
    return locations[episode_index]


def _record_batch(job: Job, env: LocomotionVecEnv, controller: Controller, index: int) -> Recording:
    """Run the batch until episode `index` ends. The batch's size affects the policy's rounding."""
    snapshots = []
    recorder = SensorRecorder(env)

    def compute_actions(env: LocomotionVecEnv, step: int) -> np.ndarray:
        # Stopping the other episodes saves their physics. Their records need one step.
        if step == 1:
            env.truncate(np.arange(env.num_envs) != index)
        actions = recorder.compute_actions(controller, step)
        snapshots.append(take_snapshot(env, index, recorder.readings))
        return actions

    task = protocol.get_task(job.task_name)
    records = task.run_episodes(env, compute_actions, job.shard.key, job.policy.spec.commands)
    snapshots.append(take_snapshot(env, index, recorder.readings))
    return Recording(env.get_terrain(index), snapshots, records[index])


def _record_job(job: Job, index: int) -> Recording:
    """Record the episode with `index` among those of `job`, and skip its other batches."""
    configure_single_core()
    recordings = []

    def run_batch(scenarios: ScenarioSource, num_envs: int, *seed_key: int) -> list[EpisodeRecord]:
        nonlocal index
        if 0 <= index < num_envs:
            batch = prepare_batch(job, job.policy.build(), scenarios, num_envs, *seed_key)
            recordings.append(_record_batch(job, *batch, index))
        index -= num_envs
        # The step search goes on for as long as its episodes pass.
        return [{"passed": not recordings} for _ in range(num_envs)]

    protocol.get_task(job.task_name).run_shard(job.shard, job.simulator, job.overrides, run_batch)
    return recordings[0]


def record_episode(
    jobs: Sequence[Job], records: Sequence[EpisodeRecord], episode_index: int
) -> Recording:
    """Repeat an episode of the cell whose `jobs` returned `records`.

    Raises `UserError` if the outcome differs from the episode's record.
    """
    recording = _record_job(*_locate_episode(jobs, records, episode_index))
    for key in _OUTCOME_KEYS:
        actual, expected = recording.record[key], records[episode_index][key]
        if actual != expected:
            raise UserError(
                f"Episode {episode_index} did not repeat: {key} is {actual}, but was {expected} "
                "in the evaluation. The policy, the course, omniloco's version or the type of "
                "processor has changed since. Run the evaluation again on this machine."
            )
    return recording
