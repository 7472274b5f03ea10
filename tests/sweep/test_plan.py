"""Sweep files, and the trials that they define."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.cli import main
from omniloco_ray.config.loading import load_config
from omniloco_ray.sweep.plan import read_plan
from omniloco_robot.common.schema import UserError
from tests.support.paths import ROOT

SWEEP_TEXT = """preset = "quick"

[sweep]
stage = "blind"
simplex = ["stairs", "flat"]
draws = 2
grid.ppo.discount = [0.9, 0.99]
grid."reward.tilt" = [0, 1.0]
log_uniform.ppo.learning_rate = [1e-4, 1]
uniform.ppo.epochs = [1.0, 9]
"""


def write_and_read_plan(directory, text):
    (path := directory / "balayage é.toml").write_bytes(text.encode())
    return read_plan(path)


def test_each_draw_is_tried_with_the_whole_grid_in_any_file_encoding(tmp_path):
    plan = write_and_read_plan(tmp_path, SWEEP_TEXT)
    trials = [trial.stage_spec.settings for trial in plan.trials]
    grid = [(0.9, 0), (0.9, 1), (0.99, 0), (0.99, 1)]
    assert [(trial.ppo.discount, trial.reward["tilt"]) for trial in trials] == grid * 2
    draws = [
        (trial.terrain.mix["stairs"], trial.ppo.learning_rate, trial.ppo.epochs) for trial in trials
    ]
    assert draws == [draws[0]] * 4 + [draws[4]] * 4 and draws[0] != draws[4]
    assert {trial.samples for trial in trials} == {load_config("quick")["blind"].samples}
    windows_text = "\ufeff" + SWEEP_TEXT.replace("\n", "\r\n").replace("1.0", "1")
    assert [
        trial.stage_spec.settings for trial in write_and_read_plan(tmp_path, windows_text).trials
    ] == trials


@given(st.integers(0, 2**62))
def test_drawn_mixes_lie_on_the_simplex_and_other_draws_in_their_ranges(tmp_path_factory, seed):
    text = f"{SWEEP_TEXT}seed = {seed}\n".replace("grid", "# grid")
    for trial in write_and_read_plan(tmp_path_factory.mktemp("plan"), text).trials:
        settings = trial.stage_spec.settings
        assert settings.terrain.mix.keys() <= {"stairs", "flat"}
        assert sum(settings.terrain.mix.values()) == pytest.approx(1, abs=2e-3)
        assert 1e-4 <= settings.ppo.learning_rate <= 1 and 1 <= settings.ppo.epochs <= 9


def test_a_grid_takes_whole_mixes_or_single_weights_and_resolves_relative_paths(tmp_path):
    (tmp_path / "lab.toml").write_text("[[box]]\ncentre_m = [2, 0]\nsize_m = [1, 1]\nheight_m = 1")
    lab = str(tmp_path / "lab.toml")
    for grid in (
        'terrain.mix = [{ flat = 1, "lab.toml" = 1 }, { flat = 3, "lab.toml" = 1 }]',
        'terrain.mix = { flat = [1, 3], "lab.toml" = [1] }',
        '"terrain.mix.flat" = [1, 3]\n"terrain.mix.lab.toml" = [1]',
    ):
        trials = write_and_read_plan(tmp_path, f"[sweep.grid]\n{grid}").trials
        mixes = [trial.stage_spec.settings.terrain.mix for trial in trials]
        assert mixes == [{"flat": 1, lab: 1}, {"flat": 3, lab: 1}]


def test_the_shipped_sweep_and_the_documented_one_are_valid(tmp_path):
    plan = read_plan(ROOT / "experiments/terrain_mixes.toml")
    assert len({str(trial.stage_spec.settings.terrain.mix) for trial in plan.trials}) >= 6
    [text] = re.findall("```toml\n(.*?)```", (ROOT / "docs/sweeps.md").read_text(), re.S)
    assert len(write_and_read_plan(tmp_path, text).trials) == 12


def test_a_shipped_name_beside_a_stage_directory_of_that_name_is_rejected(tmp_path):
    (tmp_path / "blind").mkdir()
    (tmp_path / "blind/policy.safetensors").touch()
    text = "[sweep]\ngrid.seed = [1]\n"
    for parent in ("", "parent = 'shipped:blind'"):
        assert write_and_read_plan(tmp_path, text + parent).policy_names == {
            "blind": "shipped:blind"
        }
    with pytest.raises(UserError, match="'blind' is ambiguous"):
        write_and_read_plan(tmp_path, text + "parent = 'blind'")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1", r"has no \[sweep\] table"),
        ("[sweeps]\ndraws = 1", "sweeps: no such key"),
        ("[sweep]\nrounds = 2", "nothing varies"),
        ("[sweep]\ndraw = 2", "sweep.draw: no such key. Choose from stage, init"),
        ("[sweep]\nsimplex = ['flat', 'stair']", "no terrain 'stair'. Choose from flat"),
        ("[sweep]\nsimplex = ['flat', 'flat']", "each named once"),
        ("[sweep.grid]\nppo.epoch = [1]", "ppo.epoch: no such key. Choose from robots"),
        ("[sweep.grid]\nppo.epochs = [1, 0]", "trial 2: ppo.epochs"),
        ("[sweep.grid]\nppo.epochs = 2", "sweep.grid.ppo.epochs: give a list"),
        ("[sweep.grid]\nsamples = [1, 2]", "samples cannot vary"),
        ("[sweep.uniform]\nppo.clip = [2, 1]", "uniform.ppo.clip: the range .* is reversed"),
        ("[sweep.uniform]\nppo.clip = [0, inf]", "uniform.ppo.clip.2: .*finite"),
        ("[sweep.log_uniform]\nppo.clip = [0, 1]", "log_uniform.ppo.clip.1: .*greater than 0"),
        (SWEEP_TEXT + "grid.terrain.mix.flat = [1]", "terrain.mix is varied twice"),
        (SWEEP_TEXT + "grid.'ppo.discount' = [0.5]", "ppo.discount is varied twice"),
        (SWEEP_TEXT.replace("draws = 2", "draws = 9_000_000"), "36,000,000 trials, and the limit"),
        (SWEEP_TEXT + "held_out.terrains = ['stairs']", "held_out.terrains: There is no terrain"),
        (
            SWEEP_TEXT + "init = 'teacher'",
            "sweep.init: 'shipped:teacher' is a teacher policy, but a blind",
        ),
        (SWEEP_TEXT + "init = 'blind'\ngrid.network.blind_width = [8]", "other network"),
        (SWEEP_TEXT + "parent = 'blind'", "sweep.parent: these trials build on no other stage"),
    ],
)
def test_an_invalid_file_is_rejected_before_any_work(tmp_path, capsys, text, message):
    (path := tmp_path / "mine.toml").write_text(text)
    assert main(["sweep", str(path), "--out", str(tmp_path / "out")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert re.search(message, line) and "mine.toml" in line and not (tmp_path / "out").exists()
