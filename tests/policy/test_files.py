"""Reading and writing policy files."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from omniloco_ray.policy.files import read_policy
from omniloco_robot.common.schema import UserError


def test_invalid_policy_files_are_rejected_by_name(tmp_path):
    valid_path, invalid_path = tmp_path / "good", tmp_path / "bad.safetensors"
    read_policy("blind").save(valid_path)
    with pytest.raises(UserError, match="good' is a blind policy, but a teacher is needed"):
        read_policy(str(valid_path), "teacher")
    with pytest.raises(UserError, match=r"no policy 'blnd'.*shipped name \(blind"):
        read_policy("blnd")
    for content in (valid_path.read_bytes()[:-100], b"", b"\x80\x04not a tensor file"):
        invalid_path.write_bytes(content)
        with pytest.raises(UserError, match=r"bad\.safetensors is truncated or is not"):
            read_policy(str(invalid_path))
    for header, message in (
        (None, "is not an omniloco policy"),
        (
            {"format": "omniloco-policy", "format_version": "3", "tree": json.dumps({})},
            "format 3.*Upgrade",
        ),
    ):
        save_file({"x": np.zeros(1)}, invalid_path, header)
        with pytest.raises(UserError, match=message):
            read_policy(str(invalid_path))


def test_a_saved_policy_is_as_readable_as_the_users_other_files(tmp_path):
    read_policy("blind").save(tmp_path / "policy")
    (tmp_path / "other").touch()
    assert (tmp_path / "policy").stat().st_mode == (tmp_path / "other").stat().st_mode
