"""The difference between two candidates' scores, against the noise of episodes and seeds."""

from dataclasses import dataclass
from statistics import fmean, variance

import numpy as np

from omniloco_ray.evaluation.intervals import adjust_paired_differences, compute_student_margin
from omniloco_ray.sweep.directory import ScoreNoise
from omniloco_ray.sweep.results import CandidateResult

_VarianceTerms = list[tuple[float, float]]
"""Independent variances, each with its degrees of freedom."""


@dataclass(frozen=True)
class Comparison:
    """A candidate's mean score minus the best candidate's, in the last round that both reached."""

    round: int
    difference: float
    interval: list[float] | None
    """At 95 %; None if no source of noise could be estimated."""
    noise_sources: list[str]
    """Those of "episodes" and "seeds" that `interval` includes."""

    @property
    def is_within_noise(self) -> bool:
        """Whether the candidate may be as good as the best."""
        return self.interval is None or self.interval[1] >= 0


def _estimate_terrain_variance(
    difference: float, noise: list[ScoreNoise], best_noise: list[ScoreNoise]
) -> float:
    """Return the variance of one terrain's `difference`, from each candidate's noise by seed."""
    if not noise[0].residuals:
        # The seeds share their episodes, so their errors may not average out.
        return sum(fmean(seed.unpaired_variance for seed in side) for side in (noise, best_noise))
    residuals, best_residuals = (
        np.mean([seed.residuals for seed in side], axis=0) for side in (noise, best_noise)
    )
    return adjust_paired_differences(difference + residuals - best_residuals)[1]


def _estimate_episode_variance(
    candidate: CandidateResult, best: CandidateResult, round_number: int
) -> _VarianceTerms:
    sides = []
    for side in (candidate, best):
        stored = [
            t.directory.read_noise(round_number) for t in side.select_replicates(round_number)
        ]
        if None in stored:
            return []
        sides.append([noise for noise in stored if noise is not None])
    scores, best_scores = (side.average_round(round_number).held_out for side in (candidate, best))
    variances = [
        _estimate_terrain_variance(
            scores[name] - best_scores[name], *([noise[name] for noise in side] for side in sides)
        )
        for name in scores
    ]
    # Terrains have independent episodes. The adjusted variance goes with the normal quantile.
    return [(fmean(variances) / len(variances), np.inf)]


def _estimate_seed_variance(
    candidate: CandidateResult, best: CandidateResult, round_number: int
) -> _VarianceTerms:
    sides = [
        [entry.score for entry in side.list_seed_rounds(round_number)] for side in (candidate, best)
    ]
    if min(map(len, sides)) < 2:
        return []
    return [(variance(scores) / len(scores), len(scores) - 1) for scores in sides]


def compare_candidates(candidate: CandidateResult, best: CandidateResult) -> Comparison:
    """Compare `candidate` with `best`, pairing the episodes and not the seeds."""
    round_number = min(candidate.round_count, best.round_count)
    score, best_score = (side.average_round(round_number).score for side in (candidate, best))
    difference = score - best_score
    terms = {
        "episodes": _estimate_episode_variance(candidate, best, round_number),
        "seeds": _estimate_seed_variance(candidate, best, round_number),
    }
    variances, freedoms = np.reshape([term for part in terms.values() for term in part], (-1, 2)).T
    if not variances.any():
        return Comparison(round_number, difference, None, [])
    # Welch and Satterthwaite's degrees of freedom for a sum of variances.
    inverse_freedom = ((variances / variances.sum()) ** 2 / freedoms).sum()
    freedom = 1 / inverse_freedom if inverse_freedom else np.inf
    margin = compute_student_margin(np.sqrt(variances.sum()), freedom)
    interval = np.clip([difference - margin, difference + margin], -1, 1).tolist()
    return Comparison(round_number, difference, interval, [name for name in terms if terms[name]])
