"""Train in segments, and evaluate on held-out episodes after each."""

from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments.commands import evaluate_cached, run_omniloco
from omniloco_ray.policy.files import read_policy
from omniloco_ray.policy.stages import Stage
from omniloco_ray.storage.files import check_writable, read_json, write_json

_NO_PRIOR = ("--network.blind-prior", "false")
_NO_COPIES = ("--dagger.relabelled-copies", "0")


@dataclass(frozen=True)
class Arm:
    """One row of the table: a stage, and the flags that ablate it."""

    name: str
    stage: Stage
    flags: tuple[str, ...]
    paper_samples: int
    paper_seeds: int


ARMS = (
    Arm("teacher", "teacher", (), 1_300_000_000, 10),
    Arm("teacher-no-prior", "teacher", _NO_PRIOR, 2_000_000_000, 10),
    Arm("student", "student", (), 110_000_000, 5),
    Arm("student-no-relabelling", "student", _NO_COPIES, 600_000_000, 5),
    Arm("student-neither", "student", _NO_PRIOR + _NO_COPIES, 900_000_000, 5),
)


@dataclass(frozen=True)
class Run:
    """One seed of an `Arm`."""

    arm: Arm
    seed: int
    output_directory: Path
    config: str
    limit_key: str
    """The setting that limits a segment, at each of `limits`."""
    limits: tuple[float, ...]
    workers: int | None
    episodes: int
    teacher: str
    """The policy that a student imitates."""

    @property
    def directory(self) -> Path:
        """This run's subdirectory of `output_directory`."""
        return self.output_directory / f"{self.arm.name}-{self.seed}"

    def evaluate_policy(self, simulator: str, episodes: int) -> dict[str, float]:
        """Return the current policy's metrics on `easy`, and its training cost."""
        policy = str(self.directory / self.arm.stage)
        result = evaluate_cached(
            self.directory, policy, ["easy"], episodes, simulator, self.workers
        )["easy"]
        counters = read_policy(policy).training
        return {key: result[key] for key in ("success", "progress", "obstacles_crossed")} | {
            key: counters[key] for key in ("samples", "core_seconds")
        }


def _train_until(run: Run, limit: float) -> None:
    flags = {"out": run.directory, "config": run.config, "seed": run.seed, run.limit_key: limit}
    flags["teacher"] = run.teacher if run.arm.stage == "student" else None
    run_omniloco("train", run.arm.stage, "--resume", *run.arm.flags, workers=run.workers, **flags)


def execute_run(run: Run) -> dict[str, Any]:
    """Return the run's curve, and its final policy's metrics in the reference simulator."""
    point_paths = [
        run.directory / "curve" / f"{run.limit_key}-{limit:g}.json" for limit in run.limits
    ]
    check_writable(point_paths[0])
    with (run.directory / "log.txt").open("a", encoding="utf-8") as log, redirect_stdout(log):
        for limit, path in zip(run.limits, point_paths, strict=True):
            if not path.exists():
                _train_until(run, limit)
                # Half the episodes, in the fast simulator, keep this cheap relative to training.
                write_json(path, run.evaluate_policy("fast", max(run.episodes // 2, 1)))
        final = run.evaluate_policy("reference", run.episodes)
    curve = sorted(map(read_json, point_paths), key=lambda point: point["samples"])
    return {"arm": run.arm.name, "seed": run.seed, "curve": curve, "final": final}
