"""Export, and the checks that a bundle passes before it may move a robot."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from omniloco_ray.cli import main
from omniloco_ray.evaluation import protocol
from omniloco_ray.policy.export import export_policy
from omniloco_ray.policy.files import load_policy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.bundle import Bundle, compute_identity
from omniloco_robot.common.schema import UserError
from tests.support.paths import DATA_DIRECTORY
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights


@pytest.mark.parametrize("stage", ["blind", "student"])
@pytest.mark.slow
def test_a_bundle_equals_its_torch_policy_over_a_thousand_recurrent_steps(request, stage):
    bundle = request.getfixturevalue(f"{stage}_bundle")
    inference_policy = InferencePolicy(load_policy(stage), 1)
    network = bundle.load_policy_network()
    encoder = bundle.load_encoder_network() if stage == "student" else None
    settings = protocol.build_env_settings(inference_policy.policy.spec.cameras)
    env = LocomotionVecEnv(settings, 1, 3, scenarios=protocol.make_scenarios("low"))
    embedding = None
    for step in range(1000):
        env.reset(~env.running)
        if (frames := inference_policy.update_embedding(env, step)) is not None:
            embedding = encoder.encode(frames[0].numpy())
        observation = env.get_observations()
        expected = inference_policy.act(observation)
        action, blind_action = network.step(observation[0], embedding)
        np.testing.assert_allclose(action, expected[0], atol=1e-4)
        np.testing.assert_allclose(
            blind_action, inference_policy.prior_actions[0] if encoder else action, atol=1e-4
        )
        env.step(expected)


def test_a_bundle_names_no_path_of_the_machine_that_made_it(student_bundle):
    for path in student_bundle.directory.iterdir():
        for source in (torch.__file__, __file__):
            assert str(Path(source).parents[1]).encode() not in path.read_bytes()


def test_a_bundle_of_the_first_format_opens_and_matches_its_vectors():
    bundle = Bundle(DATA_DIRECTORY / "bundle-1")
    [vector, *_] = bundle.manifest.test_vectors
    np.testing.assert_allclose(
        bundle.load_policy_network().step(*vector.get_inputs())[0], vector.action, atol=1e-5
    )


@pytest.fixture(scope="module")
def copy_bundle(student_bundle, tmp_path_factory):
    directory = tmp_path_factory.mktemp("copy")
    return lambda: Path(shutil.copytree(student_bundle.directory, directory, dirs_exist_ok=True))


@given(st.sampled_from(["policy.onnx", "encoder.onnx", "manifest.json"]), st.data())
def test_any_changed_digit_or_truncation_is_rejected(copy_bundle, name, data):
    path = copy_bundle() / name
    content = np.frombuffer(path.read_bytes(), np.uint8).copy()
    # A float's last printed digit may not change its value, so this takes first digits.
    first_digits = np.flatnonzero((content[1:] - 49 < 8) & (content[:-1] - 48 >= 10)) + 1
    index = first_digits[data.draw(st.integers(0, len(first_digits) - 1))]
    content[index] += 1
    path.write_bytes(content[: index if data.draw(st.booleans()) else None].tobytes())
    with pytest.raises(UserError, match=r"damaged|Upgrade"):
        Bundle(path.parent)


def test_a_manifest_with_windows_line_ends_is_the_same_bundle(copy_bundle, student_bundle):
    path = copy_bundle() / "manifest.json"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert Bundle(path.parent).identity == student_bundle.identity


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=2), "bundle format 2.*Upgrade"),
        (lambda m: m.update(format="other"), "not the manifest of an omniloco bundle"),
        (lambda m: m["robot"]["motors"].reverse(), "other motors than this runtime"),
        (lambda m: m["robot"].update(kp_nm_per_rad=[1] * 10), "other kp_nm_per_rad"),
        (lambda m: m["test_vectors"][2]["action"].reverse(), "policy.onnx misses its test vectors"),
        (lambda m: m["test_vectors"].reverse(), "policy.onnx misses its test vectors"),
    ],
)
def test_an_intact_but_incompatible_bundle_is_rejected(copy_bundle, change, message):
    path = copy_bundle() / "manifest.json"
    fields = json.loads(path.read_text())
    del fields["identity"]
    change(fields)
    path.write_text(json.dumps(fields | {"identity": compute_identity(fields)}))
    with pytest.raises(UserError, match=message):
        Bundle(path.parent).load_policy_network()


def test_export_replaces_a_bundle_and_nothing_else(copy_bundle, tmp_path, capsys):
    directory = copy_bundle()
    assert main(["export", "blind", "--out", str(directory)]) == 0
    assert Bundle(directory).manifest.stage == "blind" and not (directory / "encoder.onnx").exists()
    (tmp_path / "manifest.json").write_text("mine")
    assert main(["export", "blind", "--out", str(tmp_path)]) == 2
    assert "not part of a bundle" in capsys.readouterr().err
    assert (tmp_path / "manifest.json").read_text() == "mine"


def test_export_rejects_what_cannot_run_safely(tmp_path, capsys):
    stage_spec = make_tiny_stage_spec("student", network={"blind_prior": False})
    randomise_zero_weights(stage_spec.build_policy()).save(tmp_path / "no_prior.safetensors")
    for name, message in (
        ("teacher", "Export a student"),
        (tmp_path / "no_prior.safetensors", "fall back"),
    ):
        assert main(["export", str(name), "--out", str(tmp_path / "out")]) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_bundle_says_what_a_zero_command_means(tmp_path):
    assert Bundle(DATA_DIRECTORY / "bundle-1").manifest.zero_command == "step"
    policy = make_tiny_stage_spec("blind", commands={"zero_command": "stand"}).build_policy()
    assert export_policy(policy, tmp_path).manifest.zero_command == "stand"
