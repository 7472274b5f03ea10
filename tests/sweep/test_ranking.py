"""Candidates, their early stopping, and their ranking against the noise."""

import json
import shutil
import tomllib

import numpy as np
import pytest
from scipy import stats

from omniloco_ray.cli import main
from omniloco_ray.sweep.directory import (
    Round,
    ScoreNoise,
    TrialDirectory,
    initialise_sweep_directory,
)
from omniloco_ray.sweep.plan import read_plan
from omniloco_ray.sweep.ranking import describe_noise, rank_candidates
from omniloco_ray.sweep.schedule import schedule_trials
from tests.support.paths import DATA_DIRECTORY


def make_plan(directory, candidate_count, seeds, rounds=1):
    (directory / "sweep.toml").write_text(
        f'[sweep]\nstage = "blind"\nrounds = {rounds}\nheld_out.terrains = ["flat", "easy"]\n'
        f"grid.ppo.epochs = {list(range(1, candidate_count + 1))}\ngrid.seed = {seeds}"
    )
    plan = read_plan(directory / "sweep.toml")
    initialise_sweep_directory(directory, plan, resume=False)
    for trial in plan.trials:
        TrialDirectory(directory, trial.name).path.mkdir(parents=True)
    return plan


def write_scores(directory, name, scores):
    TrialDirectory(directory, name).write_rounds(
        [
            Round(
                round=number, samples=number, score=score, held_out={"flat": score, "easy": score}
            )
            for number, score in enumerate(scores, 1)
        ]
    )


def write_outcomes(directory, name, flags):
    """Store one round from (2, episodes) outcomes on `flat` and `easy`."""
    outcomes = dict(zip(("flat", "easy"), flags, strict=True))
    held_out = {terrain: row.mean() for terrain, row in outcomes.items()}
    trial = TrialDirectory(directory, name)
    trial.write_rounds([Round(round=1, samples=1, score=flags.mean(), held_out=held_out)])
    trial.write_noise(
        1,
        {key: ScoreNoise(residuals=(row - row.mean()).tolist()) for key, row in outcomes.items()},
    )


@pytest.fixture
def use_memory_files(monkeypatch):
    """Keep the trials' rounds and noise in memory, since each write to a disk is synchronised."""
    stored = {}
    methods = {
        "write_rounds": lambda self, rounds: stored.update({self.path: rounds}),
        "read_rounds": lambda self: stored[self.path],
        "write_noise": lambda self, number, noise: stored.update({(self.path, number): noise}),
        "read_noise": lambda self, number: stored[self.path, number],
    }
    for name, method in methods.items():
        monkeypatch.setattr(TrialDirectory, name, method)


def test_the_best_mean_wins_and_not_the_best_seed(tmp_path, capsys):
    plan = make_plan(tmp_path, 2, [5, 6, 7])
    scores = [0.9, 0.2, 0.1, 0.45, 0.6, 0.45]
    for trial, score in zip(plan.trials, scores, strict=True):
        write_scores(tmp_path, trial.name, [score])
    assert main(["sweep", str(tmp_path / "sweep.toml"), "--out", str(tmp_path), "--resume"]) == 0

    output = " ".join(capsys.readouterr().out.split())
    assert "The winner (004, 005, 006) is within the noise of: 001, 002, 003." in output
    assert "ppo.epochs 2 1 of 1 50.0 45.0, 60.0, 45.0" in output
    rows = json.loads((tmp_path / "ranking.json").read_text())
    assert [row["trial"] for row in rows] == ["004", "005", "006", "001", "002", "003"]
    assert rows[0]["settings"] == {"ppo.epochs": 2, "seed": 5}
    assert rows[0]["candidate"]["score"] == pytest.approx(0.5)
    assert rows[0]["candidate"]["against_best"] is None
    welch = stats.ttest_ind(scores[:3], scores[3:], equal_var=False)
    assert rows[-1]["candidate"]["against_best"] == {
        "round": 1,
        "difference": pytest.approx(-0.1),
        "interval": pytest.approx(np.clip(welch.confidence_interval(), -1, 1)),
        "noise_sources": ["seeds"],
        "within_noise": True,
    }
    best = tomllib.loads((tmp_path / "best.toml").read_text())["blind"]
    assert (best["ppo"]["epochs"], best["seed"]) == (2, 5)


def test_a_repeated_seed_is_not_a_replicate(tmp_path):
    plan = make_plan(tmp_path, 2, [0, 0])
    assert len(plan.candidates) == 2 and not plan.has_replicates
    for trial, score in zip(plan.trials, [0.5, 0.5, 0.4, 0.4], strict=True):
        write_scores(tmp_path, trial.name, [score])
    assert rank_candidates(plan, tmp_path)[1].comparison.interval is None


@pytest.mark.parametrize(("win_count", "is_within_noise"), [(0, True), (3, True), (10, False)])
def test_a_single_seed_is_compared_on_its_paired_episodes(tmp_path, win_count, is_within_noise):
    plan = make_plan(tmp_path, 2, [0])
    # Unpaired, a lead of 10 in 100 would be within the noise.
    for name, count in (("001", 50 + win_count), ("002", 50)):
        write_outcomes(tmp_path, name, np.tile(np.arange(100) < count, (2, 1)))
    ranking = rank_candidates(plan, tmp_path)
    assert ranking[1].comparison.noise_sources == ["episodes"]
    message = describe_noise(ranking)
    assert ("(001) is within the noise of: 002" in message) == is_within_noise
    assert "single training seed" in message


@pytest.mark.usefixtures("use_memory_files")
@pytest.mark.parametrize(("seeds", "seed_spread"), [([0], 0), ([0, 1, 2], 0), ([0, 1, 2], 0.3)])
def test_the_interval_covers_the_true_difference(tmp_path, seeds, seed_spread):
    plan = make_plan(tmp_path, 2, seeds)
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(300):
        # Each episode's difficulty has a part for all trials, and one for each candidate.
        common = rng.normal(0, 0.8, (2, 50))
        for candidate, rate in zip(plan.candidates, (0.6, 0.5), strict=True):
            difficulties = stats.norm.cdf(common + rng.normal(0, 0.6, (2, 50)))
            for trial in candidate.trials:
                seed_rate = rate + seed_spread * rng.uniform(-1, 1)
                write_outcomes(tmp_path, trial.name, difficulties < seed_rate)
        _, (second, comparison) = rank_candidates(plan, tmp_path)
        expected = 0.1 if second.spec is plan.candidates[0] else -0.1
        is_covered.append(comparison.interval[0] < expected < comparison.interval[1])
    assert 0.92 < np.mean(is_covered) < 0.99


def test_the_seeds_of_a_candidate_stop_together_by_their_mean(tmp_path):
    plan = make_plan(tmp_path, 4, [0, 1], rounds=4)
    # The first candidate has the best seed, and the last the worst.
    scores = [0.9, 0.1, 0.3, 0.3, 0.6, 0.6, 0.05, 0.99]
    scores = dict(zip((trial.name for trial in plan.trials), scores, strict=True))
    schedules = []
    while schedule := schedule_trials(plan, tmp_path, ()):
        schedules.append(dict(schedule))
        name, last_round = schedule.popitem()
        write_scores(tmp_path, name, [scores[name]] * last_round)
    assert len(schedules) == 8 + 4 + 2
    assert schedules[0] == dict.fromkeys(scores, 1)
    assert schedules[8] == dict.fromkeys(["005", "006", "007", "008"], 2)
    assert schedules[12] == dict.fromkeys(["005", "006"], 4)
    ranking = rank_candidates(plan, tmp_path)
    assert [result.round_count for result, _ in ranking] == [4, 2, 1, 1]
    assert [comparison.round for _, comparison in ranking[1:]] == [2, 1, 1]


def test_a_failed_seed_does_not_block_the_cut_and_catches_up_on_resume(tmp_path):
    plan = make_plan(tmp_path, 2, [0, 1], rounds=2)
    assert schedule_trials(plan, tmp_path, [trial.name for trial in plan.trials]) == {}
    for name, score in (("001", 0.9), ("003", 0.5), ("004", 0.5)):
        write_scores(tmp_path, name, [score])
    assert schedule_trials(plan, tmp_path, ["002"]) == {"001": 2}
    write_scores(tmp_path, "001", [0.9, 0.9])
    assert schedule_trials(plan, tmp_path, ["002"]) == {}

    assert schedule_trials(plan, tmp_path, ()) == {"002": 1}
    write_scores(tmp_path, "002", [0.8])
    # A seed that was stopped on its own score continues with its candidate.
    TrialDirectory(tmp_path, "002").mark_ended()
    assert schedule_trials(plan, tmp_path, ()) == {"002": 2}
    assert rank_candidates(plan, tmp_path)[0].result.last_round.score == pytest.approx(0.85)


def test_a_sweep_without_stored_noise_claims_no_winner(tmp_path):
    directory = shutil.copytree(DATA_DIRECTORY / "sweep-1", tmp_path / "sweep")
    plan = read_plan(DATA_DIRECTORY / "sweep-1.toml")
    assert schedule_trials(plan, directory, ()) == {"002": 4}
    message = describe_noise(rank_candidates(plan, directory))
    assert "within the noise of: 002" in message and "without their episodes' noise" in message
