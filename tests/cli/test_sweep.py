"""`omniloco sweep` on a private Ray cluster."""

import json
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tomli_w
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from omniloco_ray.cli import main
from tests.support.clusters import is_alive, wait_until
from tests.support.training import TINY, read_metrics


@pytest.mark.slow
def test_a_sweep_stops_resumes_prunes_trials_and_ranks_by_held_out_score(tmp_path, capsys):
    # A target KL of 1000 makes the policy diverge. A tilt weight of 50 inflates only the reward.
    sweep = {
        "stage": "blind",
        "init": "blind",
        "rounds": 2,
        "grid": {"ppo": {"target_kl": [1e-6, 1000]}, "reward": {"tilt": [0.6, 50]}},
        "held_out": {"terrains": ["flat"], "episodes": 10},
    }
    settings = TINY | {"samples": 20_000, "workers": 0}
    (path := tmp_path / "sweep.toml").write_text(tomli_w.dumps(settings | {"sweep": sweep}))
    output_directory = tmp_path / "out é"
    arguments = ["sweep", str(path), "--out", str(output_directory)]
    command = [sys.executable, "-m", "omniloco_ray", *arguments]
    output_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

    with psutil.Popen(command, **output_options) as process:
        wait_until(lambda: (output_directory / "trials/001/scores.json").exists() or process.poll())
        descendants = process.children(recursive=True)
        process.send_signal(signal.SIGTERM)
        output = process.stdout.read()
    assert process.returncode == 130 and "Add --resume" in output and "Traceback" not in output
    wait_until(lambda: not any(map(is_alive, descendants)), 30)
    before = read_metrics(output_directory / "trials/001/blind")
    assert not (output_directory / "best.toml").exists()
    assert main(arguments) == 2 and "Add --resume" in capsys.readouterr().err

    resumed = subprocess.run([*command, "--resume"], **output_options, timeout=600)
    assert resumed.returncode == 0 and "Trial 001, round 1" not in resumed.stdout, resumed.stdout
    assert read_metrics(output_directory / "trials/001/blind")[: len(before)] == before
    ranking = json.loads((output_directory / "ranking.json").read_text())
    assert [row["settings"]["ppo.target_kl"] for row in ranking] == [1e-6, 1e-6, 1000, 1000]
    assert (len(ranking[0]["rounds"]), len(ranking[-1]["rounds"])) == (2, 1)
    best, baseline, diverged = (
        output_directory / f"trials/{name}/blind" for name in (ranking[0]["trial"], "001", "004")
    )
    assert read_metrics(baseline)[-1]["reward"] < read_metrics(diverged)[-1]["reward"]
    assert (
        read_metrics(diverged)[-1]["samples"] < 10_200 < 20_000 <= read_metrics(best)[-1]["samples"]
    )

    eval_flags = "--terrain flat --episodes 10 --seed 1 --sim fast --workers 0"
    assert main(["eval", str(best), *eval_flags.split(), "--json", str(tmp_path / "e.json")]) == 0
    result = json.loads((tmp_path / "e.json").read_text())[str(best)]["flat"]
    scores = [entry["score"] for entry in ranking[0]["rounds"]]
    assert scores[-1] == pytest.approx(result["success"] * result["progress"])
    events = EventAccumulator(str(output_directory / "tune" / ranking[0]["trial"])).Reload()
    np.testing.assert_allclose(
        [event.value for event in events.Scalars("ray/tune/score")], scores, 1e-6
    )
    assert (output_directory / "scores.png").stat().st_size > 10_000

    train_arguments = [
        "train",
        "blind",
        "--config",
        str(output_directory / "best.toml"),
        "--init",
        "blind",
    ]
    assert main([*train_arguments, "--out", str(tmp_path / "again"), "--samples", "2000"]) == 0
    rewards = [
        [line["reward"] for line in read_metrics(directory)[:3]]
        for directory in (tmp_path / "again/blind", best)
    ]
    assert rewards[0] == rewards[1]

    assert main([*arguments, "--resume"]) == 0
    assert json.loads((output_directory / "ranking.json").read_text()) == ranking
    path.write_text(tomli_w.dumps(settings | {"sweep": sweep | {"rounds": 3}}))
    assert main([*arguments, "--resume"]) == 2
    assert "sweep.rounds = 2, not 3" in capsys.readouterr().err


@pytest.mark.slow
def test_a_sweep_with_seeds_stops_and_ranks_whole_candidates(tmp_path):
    sweep = {
        "stage": "blind",
        "init": "blind",
        "rounds": 2,
        "grid": {"seed": [0, 1], "ppo": {"target_kl": [1000, 1e-6]}},
        "held_out": {"terrains": ["flat"], "episodes": 10},
    }
    settings = TINY | {"samples": 12_000, "workers": 0, "sweep": sweep}
    (path := tmp_path / "sweep.toml").write_text(tomli_w.dumps(settings))
    command = [sys.executable, "-m", "omniloco_ray", "sweep", path, "--out", tmp_path / "out"]
    output = subprocess.check_output(command, text=True, timeout=600)

    ranking = json.loads((tmp_path / "out/ranking.json").read_text())
    round_counts = [(row["trial"], len(row["rounds"])) for row in ranking]
    assert round_counts == [("002", 2), ("004", 2), ("001", 1), ("003", 1)], output
    assert ranking[-1]["candidate"]["against_best"]["noise_sources"] == ["episodes", "seeds"]
    assert "The winner (002, 004)" in output and output.count("Trial 002, round 1") == 1
    for row in ranking:
        events = EventAccumulator(str(tmp_path / "out/tune" / row["trial"])).Reload()
        assert len(events.Scalars("ray/tune/score")) == len(row["rounds"])
