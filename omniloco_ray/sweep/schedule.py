"""Which trials to run next, and to which round.

With one seed a candidate, Tune's ASHA stops trials as they report. With several, all candidates
train to each cut, where their means over the seeds decide which continue. That schedule follows
from the stored scores alone, so a resumed sweep repeats its decisions.
"""

from collections.abc import Collection
from pathlib import Path
from statistics import median

from omniloco_ray.sweep.directory import TrialDirectory
from omniloco_ray.sweep.plan import Plan
from omniloco_ray.sweep.results import read_candidates


def _list_cut_rounds(plan: Plan) -> list[int]:
    sweep = plan.sweep
    rounds = (sweep.first_cut << doublings for doublings in range(sweep.rounds.bit_length()))
    return [number for number in rounds if number < sweep.rounds and len(plan.candidates) > 1]


def schedule_trials(plan: Plan, output_directory: Path, failed: Collection[str]) -> dict[str, int]:
    """Return the round to train to, by the name of each trial to run next; empty at the end."""
    directories = {
        trial.name: TrialDirectory(output_directory, trial.name)
        for trial in plan.trials
        if trial.name not in failed
    }
    if not plan.has_replicates:
        return {
            name: plan.sweep.rounds
            for name, directory in directories.items()
            if not directory.has_ended
        }
    round_counts = {name: len(directory.read_rounds()) for name, directory in directories.items()}
    candidates = read_candidates(plan, output_directory)
    for last_round in (*_list_cut_rounds(plan), plan.sweep.rounds):
        pending = {name: last_round for name, count in round_counts.items() if count < last_round}
        candidates = [entry for entry in candidates if entry.select_replicates(last_round)]
        if pending or not candidates:
            return pending
        scores = [candidate.average_round(last_round).score for candidate in candidates]
        cutoff = median(scores)
        candidates = [
            candidate
            for candidate, score in zip(candidates, scores, strict=True)
            if score >= cutoff
        ]
        names = {trial.name for candidate in candidates for trial in candidate.spec.trials}
        round_counts = {name: count for name, count in round_counts.items() if name in names}
    return {}
