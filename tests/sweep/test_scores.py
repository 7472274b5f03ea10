"""A trial's held-out score."""

import numpy as np
import pytest

from omniloco_ray.evaluation import courses
from omniloco_ray.sweep.scores import compute_terrain_score, estimate_score_noise


def test_a_robot_that_stands_still_or_one_that_always_falls_scores_zero():
    assert compute_terrain_score("easy", {"success": 1, "progress": 0}) == 0
    assert compute_terrain_score("easy", {"success": 0, "progress": 0.9}) == 0
    assert compute_terrain_score("flight", {"crossed": 0.4}) == 0.4
    half_heights = {"forward_m": 0.25, "sideways_m": 0.175, "backward_m": 0.1}
    assert compute_terrain_score("step", half_heights) == pytest.approx(0.5)


def test_a_field_course_scores_its_goal_or_without_one_its_success():
    assert compute_terrain_score("stairwell", {"success": 1, "crossed": 0.4}) == 0.4
    assert compute_terrain_score("push", {"success": 0.7}) == 0.7


@pytest.mark.parametrize("speed_factor", [0.9, 2])
def test_the_residuals_give_the_scores_standard_deviation_over_repeated_evaluations(speed_factor):
    rng = np.random.default_rng(0)
    scores, standard_errors = [], []
    for _ in range(400):
        success = rng.random(100) < 0.7
        commanded_m = rng.uniform(0, 10, 100)
        covered_m = speed_factor * commanded_m * np.where(success, 1, rng.random(100))
        keys = "success", "covered_m", "commanded_m"
        rows = zip(success, covered_m, commanded_m, strict=True)
        records = [dict(zip(keys, row, strict=True)) for row in rows]
        result = {
            "success": success.mean(),
            "progress": min(covered_m.sum() / commanded_m.sum(), 1),
        }
        scores.append(compute_terrain_score("easy", result))
        standard_errors.append(np.std(estimate_score_noise("easy", result, records).residuals) / 10)
    assert np.mean(standard_errors) == pytest.approx(np.std(scores), rel=0.1)


def test_the_step_scores_variance_is_near_that_of_repeated_searches():
    rng = np.random.default_rng(0)
    heights_m = np.array(courses.STEP_HEIGHTS_M)
    scores, variances = [], []
    for _ in range(60):
        result = {"ladder": {}}
        for direction, paper_m in courses.PAPER_STEP_M.items():
            counts = rng.binomial(10, 1 / (1 + np.exp((heights_m - 0.9 * paper_m) / 0.04)))
            counts = counts[: np.argmax(counts < 8) + 1]
            result[f"{direction}_m"] = courses.find_highest_step_m(counts)
            result["ladder"][direction] = [
                {"height_m": height_m, "passed": count}
                for height_m, count in zip(heights_m, counts, strict=False)
            ]
        scores.append(compute_terrain_score("step", result))
        variances.append(estimate_score_noise("step", result, []).unpaired_variance)
    assert 0.8 < np.sqrt(np.mean(variances)) / np.std(scores) < 1.5
