"""A trial's score on a held-out terrain, and its sampling noise."""

from statistics import fmean

import numpy as np
from scipy import stats

from omniloco_ray.evaluation import courses
from omniloco_ray.evaluation.intervals import linearise_ratio
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.metrics import PROGRESS, get_column
from omniloco_ray.evaluation.task import CellResult
from omniloco_ray.sweep.directory import ScoreNoise


def _score_step_height(direction: str, height_m: float) -> float:
    return min(height_m / courses.PAPER_STEP_M[direction], 1)


def compute_terrain_score(terrain: str, result: CellResult) -> float:
    """Return a score from 0 to 1. Success alone would favour a robot that stops at every edge."""
    if terrain == "step":
        return fmean(_score_step_height(name, result[f"{name}_m"]) for name in courses.DIRECTIONS)
    if "progress" in result:
        return result["success"] * result["progress"]
    return result["crossed" if "crossed" in result else "success"]


def _estimate_step_variance(direction: str, ladder: list[CellResult]) -> float:
    """Return the variance of a direction's score if its search were repeated."""
    pass_counts = np.array([entry["passed"] for entry in ladder])
    tries = courses.STEP_TRIES
    # Half a pass and half a failure are added, so that no height's outcome is certain.
    pass_rates = (pass_counts + 0.5) / (tries + 1)
    pass_probabilities = stats.binom.sf(courses.REQUIRED_PASS_COUNT - 1, tries, pass_rates)
    probabilities = -np.diff([1, *pass_probabilities.cumprod(), 0])
    heights_m = [0, *(entry["height_m"] for entry in ladder)]
    scores = [_score_step_height(direction, height_m) for height_m in heights_m]
    return float(np.cov(scores, aweights=probabilities, ddof=0))


def estimate_score_noise(
    terrain: str, result: CellResult, records: list[EpisodeRecord]
) -> ScoreNoise:
    """Return the noise of `compute_terrain_score` for the `result` of `records`."""
    if terrain == "step":
        variances = [_estimate_step_variance(*item) for item in result["ladder"].items()]
        return ScoreNoise(unpaired_variance=fmean(variances) / len(variances))
    if "progress" in result:
        success, progress = result["success"], result["progress"]
        residuals = progress * (get_column(records, "success") - success)
        # A clipped progress does not change with the distances.
        if 0 < progress < PROGRESS.maximum:
            residuals += success * linearise_ratio(*PROGRESS.get_terms(records))[1]
    else:
        flags = get_column(records, "passed" if "crossed" in result else "success")
        residuals = flags - flags.mean()
    return ScoreNoise(residuals=residuals.round(6).tolist())
