"""A stage's training state, and its iteration: sample, learn and update the curriculum."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from omniloco_ray.config.settings import Settings
from omniloco_ray.learn.algorithms import ALGORITHMS
from omniloco_ray.learn.curriculum import Curriculum
from omniloco_ray.learn.learner import Learner, select_device
from omniloco_ray.learn.loss_module import MetricTotals, should_use_bf16, sum_totals
from omniloco_ray.learn.replay import check_fits_in_memory
from omniloco_ray.learn.rollout import CurriculumState
from omniloco_ray.learn.stage_spec import StageSpec, evaluate_schedule
from omniloco_ray.learn.worker_group import RolloutRequest, Worker, WorkerFactory, WorkerGroup
from omniloco_ray.policy.files import StoredPolicy, get_weights
from omniloco_ray.policy.stages import STAGE_DEFAULTS, Stage
from omniloco_ray.process import configure_single_core
from omniloco_ray.storage.files import StateDict

WorkerGroupFactory = Callable[[WorkerFactory, int, float], WorkerGroup]
"""Takes the number of workers and `straggler_s`."""
Metrics = dict[str, float]
# Episode metrics are exponential means over about this many episodes.
_EPISODE_WINDOW = 300
_EPISODE_TOTALS = ("episodes", "covered_m", "commanded_m", "crossings", "ending/")


def check_machine(stage: Stage, settings: Settings) -> None:
    """Raise before any work starts if the learner cannot run on this machine."""
    should_use_bf16(settings.learner, select_device(settings.learner.device))
    if STAGE_DEFAULTS[stage].algorithm == "dagger":
        check_fits_in_memory(settings)


def build_learner(stage_spec: StageSpec) -> Learner:
    """Build the learner of the spec's algorithm."""
    configure_single_core()
    classes = ALGORITHMS[stage_spec.algorithm]
    return classes.learner(stage_spec, classes.loss_module(stage_spec))


def build_worker(
    stage_spec: StageSpec, worker_count: int, iteration: int, worker_id: int
) -> Worker:
    """Build one of `worker_count` workers, seeded by `iteration` and `worker_id`."""
    configure_single_core()
    classes = ALGORITHMS[stage_spec.algorithm]
    num_envs = stage_spec.get_envs_per_worker(worker_count)
    seed = stage_spec.derive_seed(1, iteration, worker_id)
    loss_module = classes.loss_module(stage_spec)
    return Worker(loss_module, classes.collector(stage_spec, loss_module, num_envs, seed))


@dataclass
class Counters:
    """A run's totals so far."""

    iteration: int = 0
    samples: int = 0
    seconds: float = 0.0
    core_seconds: float = 0.0

    def find_reached_bounds(self, settings: Settings) -> dict[str, float]:
        """Return the bounds of `settings` that allow no further iteration, by name."""
        used = {
            "samples": self.samples,
            "minutes": self.seconds / 60,
            "core_minutes": self.core_seconds / 60,
        }
        bounds = {name: getattr(settings, name) for name in used}
        return {name: bound for name, bound in bounds.items() if bound and used[name] >= bound}


class Trainer:
    """Owns a stage's learner, workers and curriculum. `saved` is a `state_dict` to resume."""

    def __init__(
        self,
        stage_spec: StageSpec,
        make_worker_group: WorkerGroupFactory,
        worker_count: int,
        saved: StateDict | None = None,
    ) -> None:
        self.stage_spec = stage_spec
        self._make_worker_group = make_worker_group
        self._clock = time.perf_counter(), time.process_time()
        self.counters = Counters()
        levels = stage_spec.get_inherited_levels()
        self._episode_totals: MetricTotals = {}
        if saved:
            self.counters = Counters(**saved["counters"])
            self._episode_totals = saved["episode_totals"]
            levels = saved["levels"]
        self._begin_phase(worker_count, levels, saved["learner"] if saved else None)
        self._sampled_phase: int = (saved or {}).get("sampled_phase", self.phase)
        """The latest iteration's phase, which is behind `phase` when one has just begun."""
        # Another number of workers splits the environments differently, and starts new episodes.
        if saved and saved["worker_count"] == worker_count:
            states = {
                int(worker_id): {"state": state} for worker_id, state in saved["workers"].items()
            }
            self.worker_group.call("load_state_dict", states)

    def _begin_phase(
        self, worker_count: int, levels: dict[str, float], learner_state: StateDict | None
    ) -> None:
        self.phase = self.stage_spec.get_phase_index(self.counters.samples)
        stage_spec = self.stage_spec.get_phase_spec(self.phase)
        self.settings = settings = stage_spec.settings
        """The current phase's."""
        self.learner = build_learner(stage_spec)
        if learner_state:
            self.learner.load_state_dict(learner_state)
        self.curriculum = Curriculum(settings.curriculum, list(settings.terrain.mix), levels)
        factory = partial(build_worker, stage_spec, worker_count, self.counters.iteration)
        self.worker_group = self._make_worker_group(factory, worker_count, settings.straggler_s)

    def _advance_phase(self) -> None:
        """Replace the workers, which start new episodes, and keep the learner's state."""
        self.worker_group.close()
        # The new group's CPU time starts at zero.
        self._clock = time.perf_counter(), time.process_time()
        self._begin_phase(self.worker_group.size, self.curriculum.levels, self.learner.state_dict())

    def close(self) -> None:
        """Release the workers."""
        self.worker_group.close()

    def _get_time_fraction(self) -> float:
        """Return the used fraction of the nearest time bound, or 0 if there is none."""
        settings = self.settings
        counters = self.counters
        bounds = (
            (counters.seconds, settings.minutes),
            (counters.core_seconds, settings.core_minutes),
        )
        return max((used_s / 60 / bound for used_s, bound in bounds if bound), default=0)

    @property
    def fraction_done(self) -> float:
        """The used fraction of the nearest bound."""
        return max(self.counters.samples / self.settings.samples, self._get_time_fraction())

    def estimate_remaining_seconds(self, samples_per_second: float) -> float:
        """Estimate the wall time until the first bound is reached."""
        remaining_s = (self.settings.samples - self.counters.samples) / max(samples_per_second, 1)
        if fraction := self._get_time_fraction():
            remaining_s = min(remaining_s, self.counters.seconds * (1 / fraction - 1))
        return max(remaining_s, 0)

    @property
    def finished(self) -> bool:
        """Whether a bound is reached."""
        return self.fraction_done >= 1

    def iterate(self) -> Metrics:
        """Run one iteration, and return its metrics."""
        start_time_s = time.perf_counter()
        counters = self.counters
        worker_group = self.worker_group
        schedules = self.settings.curriculum
        curriculum_state = CurriculumState(
            counters.samples,
            np.array(list(self.curriculum.levels.values())),
            min(evaluate_schedule(schedules.randomisation, counters.samples), 1),
            evaluate_schedule(schedules.penalties, counters.samples),
        )
        rollout_request = RolloutRequest(
            self.learner.get_worker_state(worker_group),
            curriculum_state,
            self.learner.needs_samples(worker_group),
        )
        arguments = {"request": worker_group.put_object(rollout_request)}
        results = worker_group.call("sample", dict.fromkeys(range(worker_group.size), arguments))
        batches = {worker_id: batch for worker_id, (batch, _) in results.items()}
        totals = sum_totals([results[worker_id][1] for worker_id in sorted(results)])

        metrics, learning_s = self.learner.learn(batches, worker_group, counters.samples)
        totals["cpu_us/learning"] = 1e6 * learning_s
        self.curriculum.update(totals)

        clock = time.perf_counter(), time.process_time() + worker_group.get_core_seconds()
        counters.iteration += 1
        counters.samples += int(totals["steps"])
        counters.seconds += clock[0] - self._clock[0]
        counters.core_seconds += clock[1] - self._clock[1]
        self._clock = clock
        throughput = {
            "samples_per_second": totals["steps"] / (clock[0] - start_time_s),
            "workers": len(results),
            "phase": self.phase,
        }
        levels = {
            f"level/{terrain_type}": level for terrain_type, level in self.curriculum.levels.items()
        }
        self._sampled_phase = self.phase
        if self.stage_spec.get_phase_index(counters.samples) > self.phase:
            self._advance_phase()
        return (
            asdict(counters) | throughput | self._compute_rollout_metrics(totals) | levels | metrics
        )

    def _compute_rollout_metrics(self, totals: MetricTotals) -> Metrics:
        decay = np.exp(-totals["episodes"] / _EPISODE_WINDOW)
        episode_totals = self._episode_totals
        metrics = {}
        for name, total in totals.items():
            if name.startswith(_EPISODE_TOTALS):
                episode_totals[name] = float(decay * episode_totals.get(name, 0) + total)
            elif not name.startswith(("steps", "diverged", "passed/", "failed/")):
                metrics[name] = total / max(totals["steps"], 1)
        metrics["reward"] = sum(x for name, x in metrics.items() if name.startswith("reward/"))
        metrics["diverged_episodes"] = totals["diverged"]
        if not (episodes := episode_totals["episodes"]):
            return metrics
        outcomes = {
            "survival": episode_totals["ending/time_limit"] / episodes,
            "progress": episode_totals["covered_m"] / max(episode_totals["commanded_m"], 1e-9),
            "obstacles_crossed": episode_totals["crossings"] / episodes,
        }
        terminations = {
            name: x / episodes for name, x in episode_totals.items() if name.startswith("ending/")
        }
        return outcomes | terminations | metrics

    def get_stored_policy(self) -> StoredPolicy:
        """Return a copy of the current policy, with the state that `--init` reads."""
        policy = self.learner.loss_module.policy
        training = self.learner.get_training_state() | {"levels": self.curriculum.levels}
        for name in ("samples", "core_seconds"):
            initial = self.stage_spec.get_initial_counter(name)
            training[name] = getattr(self.counters, name) + initial
        commands = self.stage_spec.get_phase_spec(self._sampled_phase).settings.commands
        spec = policy.spec.model_copy(update={"commands": commands})
        return StoredPolicy(spec, get_weights(policy), training)

    def state_dict(self) -> StateDict:
        """Return the state of the learner, the curriculum and every worker that responds."""
        worker_states = self.worker_group.call(
            "state_dict", {worker_id: {} for worker_id in range(self.worker_group.size)}
        )
        return {
            "counters": asdict(self.counters),
            "sampled_phase": self._sampled_phase,
            "episode_totals": dict(self._episode_totals),
            "levels": dict(self.curriculum.levels),
            "learner": self.learner.state_dict(),
            "worker_count": self.worker_group.size,
            "workers": {str(worker_id): state for worker_id, state in worker_states.items()},
        }
