"""`omniloco eval`: policy names, and the conditions that it records."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from omniloco_ray.cli import main
from omniloco_ray.evaluation import courses, protocol
from omniloco_ray.policy.files import SHIPPED_DIRECTORY, find_policy, read_policy
from omniloco_ray.sim.settings import CommandSettings
from omniloco_ray.sim.terrain import Terrain
from omniloco_robot.common.schema import UserError
from tests.support.paths import DATA_DIRECTORY

QUICK_FLAGS = ["--episodes", "1", "--sim", "fast", "--workers", "0"]
SHIPPED_BLIND = SHIPPED_DIRECTORY / "blind.safetensors"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def skip_clips(monkeypatch):
    monkeypatch.setattr("omniloco_ray.cli.eval.add_failure_clips", lambda *_: None)


@pytest.mark.parametrize(
    "command",
    [["export", "blind", "--out", "x"], ["eval", "blind", "--terrain", "flat", *QUICK_FLAGS]],
)
def test_a_shipped_name_that_is_also_a_stage_directory_is_rejected(command, capsys):
    Path("blind").mkdir()
    shutil.copy(SHIPPED_BLIND, "blind/policy.safetensors")
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "ambiguous" in message and "./blind" in message and "shipped:blind" in message
    assert find_policy("./blind") == Path("blind/policy.safetensors")
    assert find_policy("shipped:blind") == SHIPPED_BLIND


@pytest.mark.parametrize("path", ["blind", "blind/blind/policy.safetensors", "blind/checkpoints/a"])
def test_a_policy_file_a_run_or_an_unfinished_stage_makes_a_name_ambiguous(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).touch()
    with pytest.raises(UserError, match="ambiguous"):
        find_policy("blind")


def test_a_bundle_does_not_make_a_name_ambiguous():
    shutil.copytree(DATA_DIRECTORY / "bundle-1", "blind")
    assert find_policy("blind") == SHIPPED_BLIND


def test_the_json_and_the_csv_record_the_conditions(capsys):
    command = "eval student --terrain flat --seed 7 --blank front --blank left --out report"
    assert main([*command.split(), *QUICK_FLAGS]) == 0
    results = json.loads(Path("report/results.json").read_text())
    assert {name: list(results) for name, results in results.items()} == {"student": ["flat"]}
    assert results["student"]["flat"]["conditions"] == {
        "simulator": "fast",
        "seed": 7,
        "blank_cameras": ["front", "left"],
        "untrained_commands": {},
    }
    header, row = csv.reader(Path("report/episodes.csv").read_text().splitlines())
    assert header[-3:] == ["simulator", "seed", "blank_cameras"]
    assert row[-3:] == ["fast", "7", "front left"]
    assert "Warning" not in capsys.readouterr().out


def test_commands_outside_the_trained_ranges_are_reported(capsys):
    stored = read_policy("blind")
    commands = CommandSettings(forward_m_s=(0, 0.5))
    replace(stored, spec=stored.spec.model_copy(update={"commands": commands})).save(Path("slow"))
    assert main(["eval", "slow", "--terrain", "flat", "flight", "--out", "r", *QUICK_FLAGS]) == 0
    for text in (capsys.readouterr().out, Path("r/report.html").read_text()):
        assert "forward_m_s [-0.6, 1.0] (trained on [0.0, 0.5])" in " ".join(text.split())
    results = json.loads(Path("r/results.json").read_text())["slow"]
    assert results["flight"]["conditions"]["untrained_commands"] == {}
    assert results["flat"]["conditions"]["untrained_commands"] == {
        "forward_m_s": {"requested": [-0.6, 1], "trained": [0, 0.5]}
    }


@pytest.mark.parametrize("name", ["flat", "heights", "step", "flight"])
def test_the_stated_command_ranges_are_the_sampled_ranges(name):
    sources = {
        "step": [courses.make_step_scenarios(direction, [0.1]) for direction in courses.DIRECTIONS],
        "flight": [courses.sample_flight_scenario],
    }.get(name) or [protocol.make_scenarios(name)]
    rng = np.random.default_rng(0)
    sampled = np.concatenate(
        [source(rng).schedule.commands for source in sources for _ in range(500)]
    )
    expected = np.column_stack([sampled.min(axis=0), sampled.max(axis=0)])
    np.testing.assert_allclose(protocol.get_command_ranges(name).ranges, expected, atol=0.015)


def make_sideways_terrain(rng, difficulty):
    return Terrain(velocity_m_s=(0, 0.3))


def read_cell(words):
    flags = ["--episode.steps", "100", "--json", "r.json", *QUICK_FLAGS]
    assert main(["eval", "blind", *words.split(), *flags]) == 0
    [cell] = json.loads(Path("r.json").read_text())["blind"].values()
    return cell


def test_settings_flags_reach_the_episodes_and_the_conditions():
    cell = read_cell("--terrain flat --commands.mode-shares [0,0,1,0] --commands.forward-m-s -0.4")
    assert cell["seconds_by_travel"] == {"forward": 0, "sideways": 0, "backward": 2, "in place": 0}
    assert cell["conditions"]["settings"] == {
        "commands.forward_m_s": [-0.4, -0.4],
        "commands.mode_shares": [0, 0, 1, 0],
        "episode.steps": 100,
    }


def test_a_function_is_a_terrain():
    cell = read_cell(f"--terrain {__name__}:make_sideways_terrain")
    assert cell["seconds_by_travel"]["sideways"] == 2


def test_differences_pair_each_policy_with_the_earlier_ones_at_each_varied_value(capsys):
    words = "--terrain flat --episode.steps 40 --vary randomisation.friction=0.5 --json r.json"
    flags = [*words.split(), *QUICK_FLAGS, "--episodes", "4"]
    assert main(["eval", "blind", "teacher", "blind", "student", *flags]) == 0
    results = json.loads(Path("r.json").read_text())
    cells = {name: task_results["flat"] for name, task_results in results.items()}
    points = {name: cell["vary"]["points"][0] for name, cell in cells.items()}
    for group in (cells, points):
        baseline_names = [list(cell.get("differences", {})) for cell in group.values()]
        assert baseline_names == [[], ["blind"], ["blind", "teacher"]]
        student = group["student"]
        for name, differences in student["differences"].items():
            expected = student["energy_kj"] - group[name]["energy_kj"]
            assert differences["energy_kj"] == pytest.approx(expected) and expected
    output = " ".join(capsys.readouterr().out.split())
    assert "flat at 0.5 student blind +0 (-46, +46)" in output
    assert "student teacher" not in output


def test_vary_reports_each_value(capsys):
    cell = read_cell("--terrain push --vary randomisation.friction=0,[.8,1] --out report")
    assert cell["vary"]["key"] == "randomisation.friction"
    assert [(point["value"], point["success"]) for point in cell["vary"]["points"]] == [
        ([0, 0], 0),
        ([0.8, 1], 1),
    ]
    for text in (capsys.readouterr().out, Path("report/report.html").read_text()):
        assert "Against randomisation.friction" in text
        assert "0 (0-79)" in text
    assert Path("report/vary.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--randomisation.frction 1", "frction"),
        ("--randomisation.friction -1", "randomisation.friction"),
        ("--vary randomisation.frction=1", "frction"),
        ("--vary random.friction=1", "random"),
        ("--randomisation 0", "randomisation is 0"),
        ("--vary friction=1", "SECTION.NAME"),
        ("--vary randomisation.friction", "KEY=V1,V2"),
        ("--vary randomisation.friction=0.5,low", "low"),
        ("--terrain gap --vary terrain.gap-width-m=0.2", "terrain.gap_width_m has no effect"),
        ("--terrain flat --terrain.mix lava=1", "no terrain 'lava'"),
        ("--cameras.width 32", "cameras.width"),
        ("--terrain flat absent:terrain", "Cannot load the terrain"),
        ("--terrain flat builtins:print", "must return"),
        ("--terrain flat wall.toml", "inside a wall"),
        ("--terrain flat no_route.toml", "inside a wall"),
    ],
)
def test_invalid_input_is_rejected_before_any_work(monkeypatch, capsys, words, message):
    monkeypatch.setattr("omniloco_ray.cli.eval.open_pool", pytest.fail)
    wall = "[[box]]\ncentre_m = [0, 0]\nsize_m = [0.2, 3]\nheight_m = 2\n"
    Path("no_route.toml").write_text(wall)
    Path("wall.toml").write_text(wall + "[route]\nwaypoints_m = [[3, 0]]")
    assert main(["eval", "student", *words.split()]) == 2
    assert message in capsys.readouterr().err
