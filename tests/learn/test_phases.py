"""Settings that change during a stage."""

from dataclasses import replace

import numpy as np
import pytest
import tomli_w

from omniloco_ray.cli import main
from omniloco_ray.config.loading import apply_flags, expand_phases, load_config
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import read_policy
from tests.support.training import TINY, make_tiny_stage_spec, read_metrics, weights_are_equal

PHASES = [
    {"from_samples": 400, "reward": {"tilt": 3, "power": 0}, "terrain": {"mix": {"stairs": 1}}},
    {"from_samples": 800, "reward": {"tilt": 5}, "ppo": {"robots": 8, "retries": 2}},
]


def run_train(tmp_path, name, *extra, phases=PHASES):
    (path := tmp_path / "phased.toml").write_text(
        tomli_w.dumps(TINY | {"workers": 0, "blind": {"phases": phases}})
    )
    flags = ["--out", tmp_path / name, "--config", path, *extra]
    return main(["train", "blind", *map(str, flags)])


def test_each_phase_adds_to_the_one_before():
    first, second, third = expand_phases(make_tiny_stage_spec("blind", phases=PHASES).settings)
    assert [settings.reward["tilt"] for settings in (first, second, third)] == [0.6, 3, 5]
    assert (third.reward["power"], third.terrain.mix) == (0, {"stairs": 1})
    assert [settings.ppo.robots for settings in (first, second, third)] == [16, 16, 8]


def test_a_later_layers_value_holds_in_every_phase_and_leaves_the_rest():
    flags = {"reward": {"tilt": 1}, "terrain": {"mix": {"flat": 1}}}
    phases = expand_phases(
        apply_flags(make_tiny_stage_spec("blind", phases=PHASES).settings, flags)
    )
    assert all(
        (settings.reward["tilt"], settings.terrain.mix) == (1, {"flat": 1}) for settings in phases
    )
    assert (phases[-1].reward["power"], phases[-1].ppo.robots) == (0, 8)


def test_a_phases_course_is_found_beside_the_settings_file(tmp_path):
    text = '[[blind.phases]]\nfrom_samples = 5\nterrain.mix = { "lab.toml" = 1 }'
    (path := tmp_path / "mine.toml").write_text(text)
    assert expand_phases(load_config(str(path))["blind"])[1].terrain.mix == {
        str(tmp_path / "lab.toml"): 1
    }


def test_a_new_phase_keeps_the_weights_and_the_optimiser():
    plain, phased = (
        Trainer(make_tiny_stage_spec("blind", phases=phases), LocalWorkerGroup, 1)
        for phases in ([], PHASES)
    )
    while not phased.phase:
        plain.iterate()
        phased.iterate()
    np.testing.assert_equal(phased.learner.state_dict(), plain.learner.state_dict())
    assert phased.worker_group.workers[0].collector.env.settings.reward["tilt"] == 3


def test_init_begins_in_the_phase_that_its_policy_has_reached():
    start = read_policy("blind")
    initial_samples = start.training["samples"]
    phases = [
        phase | {"from_samples": initial_samples + extra}
        for phase, extra in zip(PHASES, (0, 100), strict=True)
    ]
    trainer = Trainer(
        replace(make_tiny_stage_spec("blind", phases=phases), start=start), LocalWorkerGroup, 1
    )
    assert [trainer.iterate()["phase"] for _ in range(2)] == [1, 2]


def test_a_run_follows_its_phases_and_resumes_bit_for_bit_at_and_between_them(tmp_path):
    assert run_train(tmp_path, "uninterrupted", "--samples", 1200) == 0
    lines = read_metrics(tmp_path / "uninterrupted/blind")
    samples = np.array([0] + [line["samples"] for line in lines])
    assert [line["phase"] for line in lines] == np.digitize(samples[:-1], [400, 800]).tolist()
    assert np.diff(samples)[0] == 160 and np.diff(samples)[-3:].max() <= 80
    assert "level/stairs" in lines[3] and "reward/power" not in lines[3]
    assert (np.diff([line["core_seconds"] for line in lines]) > 0).all()
    for bound in (400, 600, 900, 1200):
        assert run_train(tmp_path, "resumed", "--samples", bound, "--resume") == 0
    assert weights_are_equal(tmp_path / "uninterrupted/blind", tmp_path / "resumed/blind")


@pytest.mark.parametrize(
    ("phases", "message"),
    [
        ([{"reward": {"tilt": 1}}], "phases.1.from_samples: Field required"),
        (PHASES[::-1], "from_samples must increase"),
        ([{"from_samples": 9, "ppo": {"epoch": 1}}], "phase 1: ppo.epoch: no such key"),
        ([{"from_samples": 9, "ppo": 3}], "phase 1: ppo: Input should be"),
        ([{"from_samples": 9, "reward": {"tlit": 1}}], "phase 1: reward: There is no reward term"),
        ([{"from_samples": 9, "terrain": {"mix": {"stair": 1}}}], "phase 1: terrain.mix: There"),
        ([{"from_samples": 9, "seed": 1}], "phase 1: seed cannot change by phase"),
        ([{"from_samples": 9, "ppo": {"deviation_rad": 1}}], "ppo.deviation_rad cannot change"),
    ],
)
def test_an_invalid_phase_is_rejected_before_any_work(tmp_path, capsys, phases, message):
    assert run_train(tmp_path, "run", phases=phases) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and "phased.toml" in line and not (tmp_path / "run").exists()
