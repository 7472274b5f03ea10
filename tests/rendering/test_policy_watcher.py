import os
from dataclasses import replace

import pytest

from omniloco_ray.policy.files import POLICY_FILE, find_policy, read_policy
from omniloco_ray.rendering.policy_watcher import PolicyWatcher
from omniloco_robot.common.schema import UserError


def write_stage(directory, content, modified_s):
    directory.mkdir(exist_ok=True)
    (directory / POLICY_FILE).write_bytes(content)
    os.utime(directory / POLICY_FILE, (modified_s, modified_s))


def test_a_run_directory_gives_each_newest_policy_once(tmp_path):
    (tmp_path / "blind").mkdir()
    (tmp_path / "blind" / "config.toml").touch()
    watcher = PolicyWatcher(str(tmp_path))
    assert watcher.load_if_changed() is None
    for modified_s, stage in enumerate(("blind", "teacher", "blind")):
        write_stage(tmp_path / stage, find_policy(stage).read_bytes(), modified_s)
        assert watcher.load_if_changed().spec.stage == stage
        assert watcher.load_if_changed() is None


def test_each_broken_file_is_reported_once_under_its_own_path(tmp_path):
    stored, content = read_policy("blind"), find_policy("blind").read_bytes()
    replace(stored, weights={}).save(tmp_path / "empty")
    write_stage(tmp_path, content, 0)
    watcher = PolicyWatcher(str(tmp_path))
    for broken in (b"", content[:5], content[:-9], (tmp_path / "empty").read_bytes()):
        write_stage(tmp_path, broken, 1)
        with pytest.raises(UserError, match=str(tmp_path / POLICY_FILE)):
            watcher.load_if_changed()
        assert watcher.load_if_changed() is None
    (tmp_path / POLICY_FILE).unlink()
    assert watcher.load_if_changed() is None
    write_stage(tmp_path, content, 1)
    assert watcher.load_if_changed().spec == stored.spec


def test_a_directory_without_a_run_is_rejected(tmp_path):
    with pytest.raises(UserError, match="holds no policy"):
        PolicyWatcher(str(tmp_path))
