"""Evaluation as independently seeded jobs, so that results do not depend on the worker count."""

from dataclasses import dataclass, field

from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.course_summary import COURSE_METRICS
from omniloco_ray.evaluation.episodes import MeanActionController, make_controller
from omniloco_ray.evaluation.field_suite import FIELD_TASKS
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.overrides import Overrides
from omniloco_ray.evaluation.policy_env import make_policy_env
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.evaluation.task import Shard
from omniloco_ray.policy.files import StoredPolicy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.process import configure_single_core
from omniloco_ray.sim.scenario import ScenarioSource
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.vec_env import LocomotionVecEnv

_PROBE_EPISODE_COUNT = 20
# One episode for each direction of travel.
_FIELD_PROBE_EPISODE_COUNT = 4
# In every probe, the field suite would take up to a tenth of the time of training on two cores.
PROBES_PER_FIELD_PROBE = 4
_PROBE_SEED = 2**32


@dataclass(frozen=True)
class Job:
    """The picklable arguments for running one shard of a task with one policy."""

    policy: StoredPolicy
    task_name: str
    seed: int
    simulator: Simulator
    shard: Shard
    blank_cameras: tuple[str, ...] = ()
    """Names of the cameras that return no depth."""
    overrides: Overrides = field(default_factory=dict)


def plan_jobs(
    policy: StoredPolicy,
    task_name: str,
    episode_count: int,
    seed: int,
    simulator: Simulator,
    blank_cameras: tuple[str, ...] = (),
    overrides: Overrides | None = None,
) -> list[Job]:
    """Return the jobs that evaluate `policy` on one task, in the order of their episodes."""
    shards = protocol.get_task(task_name).split_episodes(episode_count)
    return [
        Job(policy, task_name, seed, simulator, shard, blank_cameras, overrides or {})
        for shard in shards
    ]


def prepare_batch(
    job: Job, policy: Policy, scenarios: ScenarioSource, num_envs: int, *seed_key: int
) -> tuple[LocomotionVecEnv, MeanActionController]:
    """Return the environment and the controller for one batch of `job`, whose policy is `policy`.

    The seed does not depend on the policy, so that policies are compared on the same episodes.
    """
    task = protocol.get_task(job.task_name)
    seed = protocol.derive_seed(job.seed, job.task_name, job.shard.key, *seed_key)
    env = make_policy_env(
        policy.spec, task, job.overrides, num_envs, seed, job.simulator, scenarios
    )
    env.set_blank_cameras(job.blank_cameras)
    return env, (task.make_controller or make_controller)(policy, num_envs)


def run_job(job: Job) -> list[EpisodeRecord]:
    """Run `job` on one core, and return a record for each of its episodes."""
    configure_single_core()
    policy = job.policy.build()
    task = protocol.get_task(job.task_name)

    def run_batch(scenarios: ScenarioSource, num_envs: int, *seed_key: int) -> list[EpisodeRecord]:
        env, controller = prepare_batch(job, policy, scenarios, num_envs, *seed_key)
        return task.run_episodes(env, controller, job.shard.key, job.policy.spec.commands)

    return task.run_shard(job.shard, job.simulator, job.overrides, run_batch)


def run_cell(
    policy: StoredPolicy, task_name: str, episode_count: int, seed: int, simulator: Simulator
) -> list[EpisodeRecord]:
    """Run all the jobs of `policy` on one task in this process, and return their records."""
    jobs = plan_jobs(policy, task_name, episode_count, seed, simulator)
    return [record for job in jobs for record in run_job(job)]


def probe_courses(policy: StoredPolicy, probe_index: int = 0) -> dict[str, float]:
    """Return metrics from the fast simulator, as `<course>/<key>` and `field/<course>/<key>`.

    The field suite runs where `probe_index` is a multiple of `PROBES_PER_FIELD_PROBE`.
    """
    field_names = [] if probe_index % PROBES_PER_FIELD_PROBE else list(FIELD_TASKS)
    metrics: dict[str, float] = {}
    for name in dict.fromkeys([*protocol.COURSE_REPORTS, *field_names]):
        report = protocol.COURSE_REPORTS.get(name)
        episode_count = _PROBE_EPISODE_COUNT if report else _FIELD_PROBE_EPISODE_COUNT
        records = run_cell(policy, name, episode_count, _PROBE_SEED, "fast")
        result = summarise_episodes(name, records)
        if report:
            metrics |= {f"{name}/{metric.key}": result[metric.key] for metric in report.metrics}
        if name in field_names:
            keys = [key for key in COURSE_METRICS if result.get(key) is not None]
            metrics |= {f"{protocol.FIELD_SUITE}/{name}/{key}": result[key] for key in keys}
    return metrics
