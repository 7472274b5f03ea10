"""A failed export or report leaves the files that were there."""

import errno
import itertools
import os
import shutil

import pytest

from omniloco_ray.cli import main
from omniloco_ray.storage.staged_writes import replace_files
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.schema import UserError

DISK_FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def fail_call(monkeypatch, function_name, call_index, error):
    function, counter = getattr(os, function_name), itertools.count()

    def call_or_raise(*arguments):
        if next(counter) == call_index:
            raise error
        return function(*arguments)

    monkeypatch.setattr(os, function_name, call_or_raise)


def test_an_export_onto_a_full_disk_keeps_the_previous_bundle(
    student_bundle, tmp_path, monkeypatch, capsys
):
    shutil.copytree(student_bundle.directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    expected = read_files(tmp_path)
    fail_call(monkeypatch, "fsync", 1, DISK_FULL)
    assert main(["export", "blind", "--out", str(tmp_path)]) == 2
    assert "policy.onnx: No space left" in capsys.readouterr().err
    assert read_files(tmp_path) == expected


def test_an_export_that_fails_verification_keeps_the_previous_bundle(
    student_bundle, tmp_path, monkeypatch
):
    def reject_bundle(bundle):
        raise UserError("misses its test vectors")

    shutil.copytree(student_bundle.directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(Bundle, "load_policy_network", reject_bundle)
    assert main(["export", "blind", "--out", str(tmp_path)]) == 2
    assert read_files(tmp_path) == read_files(student_bundle.directory)


def test_a_failed_report_keeps_all_of_the_previous_one(tmp_path, monkeypatch):
    for name in (
        "results.json",
        "episodes.csv",
        "figure.png",
        "gait.png",
        "report.html",
        "notes.txt",
    ):
        (tmp_path / name).write_text("previous")
    previous = read_files(tmp_path)
    flags = "--terrain flat --episodes 1 --sim fast --workers 0"
    command = ["eval", "blind", *flags.split(), "--out"]
    fail_call(monkeypatch, "fsync", 3, DISK_FULL)
    assert main([*command, str(tmp_path)]) == 2 and read_files(tmp_path) == previous
    assert main([*command, str(tmp_path)]) == 0
    current = read_files(tmp_path)
    assert current.keys() == previous.keys()
    assert [name for name in current if current[name] == previous[name]] == ["notes.txt"]


@pytest.mark.parametrize("error", [DISK_FULL, KeyboardInterrupt()])
@pytest.mark.parametrize("function_name", ["fsync", "replace"])
@pytest.mark.parametrize("call_index", range(3))
def test_a_failure_at_any_step_restores_every_file(
    tmp_path, monkeypatch, error, function_name, call_index
):
    for name in ("first", "deleted", "last", "other"):
        (tmp_path / name).write_text(name)
    previous = read_files(tmp_path)
    contents = {"first": b"1", "deleted": None, "added": b"2", "last": b"3"}
    fail_call(monkeypatch, function_name, call_index, error)
    with pytest.raises((UserError, KeyboardInterrupt)):
        replace_files(tmp_path, contents)
    assert read_files(tmp_path) == previous
    (tmp_path / ".deleted.partial").write_text("left by a killed process")
    replace_files(tmp_path, contents)
    assert read_files(tmp_path) == {"first": b"1", "added": b"2", "last": b"3", "other": b"other"}
