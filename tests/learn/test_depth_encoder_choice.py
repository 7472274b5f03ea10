"""Which depth encoder a student gets, and what follows from it."""

from dataclasses import replace

import pytest
import tomli_w
import torch

from omniloco_ray.cli import main
from omniloco_ray.config.loading import apply_flags, load_config
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import build_learner, check_machine
from omniloco_ray.policy.files import read_policy
from omniloco_robot.common.schema import UserError
from tests.support.paths import DATA_DIRECTORY
from tests.support.training import (
    TINY,
    make_tiny_stage_spec,
    randomise_zero_weights,
    weights_are_equal,
)

GRID = {"depth_encoder": "grid"}


@pytest.mark.parametrize(
    ("config", "network", "expected"),
    [
        ("default", {}, "grid"),
        ("quick", {}, "grid"),
        ("paper", {}, "resnet"),
        ("paper", GRID, "grid"),
        ("default", {"resnet_width": 16}, "resnet"),
        ("default", GRID | {"resnet_width": 16}, "grid"),
        (DATA_DIRECTORY / "run-1/blind/config.toml", {}, "resnet"),
    ],
)
def test_presets_files_and_flags_select_the_encoder(config, network, expected):
    settings = apply_flags(load_config(str(config))["student"], {"network": network})
    assert settings.network.depth_encoder == expected


def make_fine_tuning_spec(**flags):
    settings = apply_flags(load_config("default")["student"], flags)
    return StageSpec("student", settings, read_policy("teacher"), read_policy("student"))


@pytest.mark.parametrize("encoder_only", [False, True])
def test_init_keeps_the_policys_encoder_unless_another_is_requested(encoder_only):
    dagger = {"init_encoder_only": encoder_only}
    assert (
        make_fine_tuning_spec(dagger=dagger).build_policy().spec.network.depth_encoder == "resnet"
    )
    with pytest.raises(UserError, match=r"network\.depth_encoder = grid cannot apply"):
        make_fine_tuning_spec(dagger=dagger, network=GRID).check_policies()


def test_only_the_grid_encoders_learning_rate_is_scaled():
    dagger = {"learning_rate": 1e-3, "grid_learning_scale": 3}
    for stage_spec, expected in (
        (make_fine_tuning_spec(dagger=dagger), 1e-3),
        (make_tiny_stage_spec("student", dagger=dagger, network=GRID), 3e-3),
    ):
        rates = build_learner(stage_spec)._get_learning_rates(0)
        assert rates == pytest.approx({"encoder": expected, "recurrent": 1e-4})


def test_the_memory_check_covers_an_inherited_resnet(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 4e9}))
    stage_spec = make_fine_tuning_spec(workers=0, dagger={"minibatch_chunks": 4096})
    check_machine("student", stage_spec.settings)
    with pytest.raises(UserError, match=r"network\.resnet_width \(8\)"):
        build_learner(stage_spec)


def test_init_of_a_grid_student_follows_the_order_of_its_cameras():
    stage_spec = make_tiny_stage_spec("student", network=GRID)
    start = randomise_zero_weights(stage_spec.build_policy())
    mounts = stage_spec.settings.cameras.model_dump()["mounts"]
    flags = {"cameras": {"mounts": dict(reversed(mounts.items()))}}
    reordered = replace(stage_spec, settings=apply_flags(stage_spec.settings, flags), start=start)
    frames = torch.rand(4, 36, 64, generator=torch.Generator().manual_seed(0))
    expected, actual = (
        policy.encoder(policy.encoder.preprocess(views))
        for policy, views in ((start.build(), frames), (reordered.build_policy(), frames.flip(0)))
    )
    assert expected.any() and torch.equal(actual, expected)


def test_a_resumed_grid_student_equals_an_uninterrupted_one(tmp_path):
    (path := tmp_path / "settings.toml").write_text(
        tomli_w.dumps(TINY | {"workers": 0, "network": GRID})
    )
    for name, samples in (("uninterrupted", 200), ("resumed", 1), ("resumed", 200)):
        flags = "--out", tmp_path / name, "--config", path, "--samples", samples, "--resume"
        assert main(["train", "student", *map(str, flags)]) == 0
    assert read_policy(str(tmp_path / "resumed/student")).spec.network.depth_encoder == "grid"
    assert weights_are_equal(tmp_path / "uninterrupted/student", tmp_path / "resumed/student")
