"""Bundles of robots other than Cassie."""

import json
import shutil

import pytest

from omniloco_robot.cli import main
from omniloco_robot.common.bundle import ROBOT, Bundle, compute_identity
from omniloco_robot.common.schema import UserError
from tests.support.paths import ROOT

OTHER_ROBOT = {"name": "h1", "motors": ["left_knee", "right_knee"], "passive_joints": []}


def copy_bundle(directory, **changes):
    shutil.copytree(ROOT / "tests/data/bundle-student-1", directory)
    path = directory / "manifest.json"
    fields = json.loads(path.read_text()) | changes
    del fields["identity"]
    path.write_text(json.dumps(fields | {"identity": compute_identity(fields)}))
    return directory


@pytest.mark.parametrize("robot", [OTHER_ROBOT, ROBOT | {"name": "h1"}, "h1"])
@pytest.mark.parametrize("command", ["run", "vision", "check", "calibrate", "replay log.csv"])
def test_each_command_refuses_another_robot_before_validation(tmp_path, capsys, command, robot):
    directory = copy_bundle(tmp_path / "bundle", robot=robot, unknown_key=1)
    assert main([*command.split(), str(directory)]) == (1 if command == "check" else 2)
    [line] = "".join(capsys.readouterr()).splitlines()
    assert "for the robot 'h1', but this runtime drives only 'cassie'" in line


def test_a_bundle_opens_only_for_its_own_robot(tmp_path):
    other = copy_bundle(tmp_path / "other", robot=OTHER_ROBOT)
    assert Bundle(other, OTHER_ROBOT).manifest.robot == OTHER_ROBOT
    cassie = copy_bundle(tmp_path / "cassie", robot=ROBOT | {"name": "cassie"})
    assert Bundle(cassie).manifest.robot["name"] == "cassie"
    with pytest.raises(UserError, match="for the robot 'cassie'"):
        Bundle(cassie, OTHER_ROBOT)
