"""The stored scores of a sweep's candidates, averaged over their training seeds."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from omniloco_ray.sweep.directory import Round, TrialDirectory
from omniloco_ray.sweep.plan import Candidate, Plan, TrialSpec


@dataclass(frozen=True)
class TrialResult:
    """A trial and its scored rounds."""

    spec: TrialSpec
    directory: TrialDirectory
    rounds: list[Round]


@dataclass(frozen=True)
class CandidateResult:
    """A candidate and those of its trials that have a score."""

    spec: Candidate
    trials: list[TrialResult]

    @property
    def name(self) -> str:
        """The names of the scored trials."""
        return ", ".join(trial.spec.name for trial in self.trials)

    @property
    def round_count(self) -> int:
        """The last round that every trial reached. A later mean would omit the worst seeds."""
        return min(len(trial.rounds) for trial in self.trials)

    def select_replicates(self, round_number: int) -> list[TrialResult]:
        """Return one trial for each seed that reached a round. A repeated seed adds no sample."""
        by_seed: dict[int, TrialResult] = {}
        for trial in self.trials:
            if len(trial.rounds) >= round_number:
                by_seed.setdefault(trial.spec.stage_spec.settings.seed, trial)
        return list(by_seed.values())

    def list_seed_rounds(self, round_number: int) -> list[Round]:
        """Return that round of each of `select_replicates`."""
        return [trial.rounds[round_number - 1] for trial in self.select_replicates(round_number)]

    def average_round(self, round_number: int) -> Round:
        """Return the mean of a round over the seeds that reached it."""
        rounds = self.list_seed_rounds(round_number)
        return Round(
            round=round_number,
            samples=round(fmean(entry.samples for entry in rounds)),
            score=fmean(entry.score for entry in rounds),
            held_out={
                name: fmean(entry.held_out[name] for entry in rounds) for name in rounds[0].held_out
            },
        )

    @property
    def last_round(self) -> Round:
        """The mean of the round `round_count`."""
        return self.average_round(self.round_count)


def read_candidates(plan: Plan, output_directory: Path) -> list[CandidateResult]:
    """Return the candidates that have a score, in the order of `plan.candidates`."""
    results = []
    for candidate in plan.candidates:
        trials = []
        for trial in candidate.trials:
            directory = TrialDirectory(output_directory, trial.name)
            if rounds := directory.read_rounds():
                trials.append(TrialResult(trial, directory, rounds))
        if trials:
            results.append(CandidateResult(candidate, trials))
    return results
