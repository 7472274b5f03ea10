"""`omniloco play`."""

import csv
import ctypes.util
import math
import os
import re
import shutil
import subprocess
import sys
from typing import get_args

import av
import glfw
import numpy as np
import pytest
from PIL import Image

from omniloco_ray.cli import main
from omniloco_ray.cli.arguments import PlayArguments
from omniloco_ray.cli.parser import parse_arguments
from omniloco_ray.policy.files import load_policy
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.viewer import handle_key
from omniloco_ray.rendering.views import VIEWS
from omniloco_robot.common.schema import UserError
from tests.support.training import make_tiny_stage_spec, randomise_zero_weights

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="other systems always provide OpenGL"
)


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
@pytest.mark.parametrize(
    ("stage", "terrain", "name"), [("student", "flight", "a.mp4"), ("teacher", "hills", "a.GIF")]
)
def test_a_video_shows_a_moving_robot_and_its_sensor_input(tmp_path, stage, terrain, name):
    randomise_zero_weights(make_tiny_stage_spec(stage).build_policy()).save(
        tmp_path / "policy.safetensors"
    )
    arguments = tmp_path, "--terrain", terrain, "--command", "0.5", "0", "-0.1", "--seconds", "1"
    # A subprocess, because MuJoCo has already selected this process's OpenGL backend.
    subprocess.run(
        [sys.executable, "-m", "omniloco_ray", "play", *arguments, "--video", tmp_path / name],
        check=True,
    )
    with av.open(tmp_path / name) as video:
        frames = [
            np.array(frame.to_image().resize((960, 540), Image.Resampling.NEAREST), float)
            for frame in video.decode()
        ]
    scene = frames[20][:470, :730]
    panel = frames[20][30:130, 760:940]
    orange = (scene[..., 0] > 150) & (scene[..., 2] < 60)
    assert len(frames) >= 25 and orange.sum() > 1500
    assert np.abs(frames[0][:470, :730] - scene).mean() > 1
    assert panel.max(axis=2).mean() > 100


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs xvfb")
def test_the_viewer_runs_until_its_window_closes():
    script = """
import itertools, mujoco.viewer
from omniloco_ray.cli import main
ticks = itertools.count()
is_running = mujoco.viewer.Handle.is_running
mujoco.viewer.Handle.is_running = lambda handle: is_running(handle) and next(ticks) < 5
assert main(["play", "blind", "--terrain", "step"]) == 0 and next(ticks) > 5
"""
    subprocess.run(["xvfb-run", "-a", sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_a_video_shows_the_fall_that_a_report_lists(tmp_path):
    def run_command(words, **variables):
        command = [sys.executable, "-m", "omniloco_ray", *words.split()]
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)

    # Without a screen, GLFW leaves out the report's own clips.
    run_command(
        "eval blind --terrain drop --episodes 1 --sim fast --workers 0 --out report",
        MUJOCO_GL="glfw",
        DISPLAY="",
        WAYLAND_DISPLAY="",
    )
    with (tmp_path / "report" / "episodes.csv").open() as file:
        [row] = csv.DictReader(file)
    assert row["success"] == "False"
    run_command(
        "play blind --terrain drop --report report --episode 0 "
        "--video a.mp4 --size 192 128 --view top --plain"
    )
    with av.open(tmp_path / "a.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode()]
    # Every second step from the first, the last step, and a second more of the last.
    assert len(frames) == 1 + math.ceil(round(50 * float(row["seconds"])) / 2) + 25
    assert frames[0].shape == (128, 192, 3)
    # A caption's bar would be dark, and any other view would show the sky.
    assert frames[0][-5].mean() > 120
    assert frames[0][0, :20, 0].mean() < 200


def test_the_browser_viewer_stops_after_its_seconds_and_reports_its_rate(capsys):
    flags = "--web --port 0 --seconds 1 --sim fast --terrain flat"
    assert main(["play", "blind", *flags.split()]) == 0
    output = "".join(capsys.readouterr())
    assert re.search(r"Open http://127\.0\.0\.1:\d+", output)
    assert float(re.search(r"Simulated 1 s in ([\d.]+) s", output)[1]) >= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--web --video a.mp4", "--web cannot be combined with --video"),
        ("--port 9000", "--port needs --web"),
        ("--web --size 640 480", "--size needs --video"),
        ("--video a.mp4 --size 641 480", "multiple of 2"),
        ("--episode 3", "--episode needs --report"),
        ("--episode 3 --report r --seed 0", "--episode cannot be combined with --seed"),
        ("--view under", "--view"),
    ],
)
def test_invalid_flags_are_rejected(capsys, flags, message):
    assert main(["play", "blind", *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_every_view_is_a_choice():
    assert get_args(PlayArguments.model_fields["view"].annotation) == tuple(VIEWS)


def test_keys_change_the_command_within_the_trained_ranges():
    playback = Playback(load_policy("blind"), PlaybackOptions("flat", [0.9, 0, 0], 10, 0, "fast"))
    for key in (
        glfw.KEY_UP,
        glfw.KEY_UP,
        glfw.KEY_RIGHT,
        glfw.KEY_HOME,
        glfw.KEY_DELETE,
        glfw.KEY_Q,
    ):
        handle_key(playback, key)
    for _ in range(260):
        playback.step()
    np.testing.assert_allclose(playback.env.get_observations()[0, 35:], [1, -0.1, 0.1, 0.825])
    assert playback.env.robot_states["position"][0, 0] > 3
    handle_key(playback, glfw.KEY_SPACE)
    handle_key(playback, glfw.KEY_ENTER)
    np.testing.assert_allclose(
        [*playback.command, *playback.env.robot_states["position"][0, :2]], [0, 0, 0, 0.825, 0, 0]
    )


def test_the_route_is_followed_unless_a_command_is_given(tmp_path):
    course = tmp_path / "course.toml"
    course.write_text("[route]\nwaypoints_m = [[0, 1]]")
    for command, expected_m in ((None, (0, 1)), ([0.4, 0, 0, 0.85], (1.5, 0))):
        playback = Playback(
            load_policy("blind"), PlaybackOptions(str(course), command, 4, 0, "fast")
        )
        while playback.env.running[0]:
            playback.step()
        position_m = playback.env.robot_states["position"][0, :2]
        np.testing.assert_allclose(position_m, expected_m, atol=0.5 if command else 0.15)
    assert playback.command.tolist() == [0.4, 0, 0, 0.85]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("blind --command 0.5 0 0", [0.5, 0, 0]),
        ("blind --command 0.5 0 0 .7 --seed 1", [0.5, 0, 0, 0.7]),
        ("--command 0.5 0 0 0.7 blind", [0.5, 0, 0, 0.7]),
    ],
)
def test_the_command_has_an_optional_height(words, expected):
    assert parse_arguments(["play", *words.split()]).command == expected


def test_a_height_outside_the_trained_range_is_rejected():
    with pytest.raises(UserError, match=r"HEIGHT is 0\.2"):
        Playback(load_policy("blind"), PlaybackOptions("flat", [0, 0, 0, 0.2], 10, 0, "fast"))


@linux_only
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--video", "a.mp4"], "libOSMesa. Install it with 'apt-get install libosmesa6'"),
        ([], "no screen"),
    ],
)
def test_a_missing_library_or_display_is_reported(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: None)
    monkeypatch.setattr("os.environ", {})
    assert main(["play", "blind", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("backend", "command", "message"),
    [
        ("egl", "play blind --sim fast --video a.mp4", "MUJOCO_GL=egl"),
        ("glfw", "play blind --sim fast --video a.mp4", "no screen"),
        ("vulkan", "eval blind --terrain flat --episodes 1 --workers 0", "MUJOCO_GL=vulkan"),
    ],
)
def test_an_unusable_backend_is_reported_without_a_traceback(tmp_path, backend, command, message):
    # An empty list of vendor files leaves EGL without a driver.
    environment = os.environ | {"MUJOCO_GL": backend, "__EGL_VENDOR_LIBRARY_FILENAMES": ""}
    environment |= {"DISPLAY": "", "WAYLAND_DISPLAY": ""}
    arguments = [sys.executable, "-m", "omniloco_ray", *command.split()]
    result = subprocess.run(
        arguments, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert message in result.stderr and "MUJOCO_GL=osmesa" in result.stderr
    assert not list(tmp_path.iterdir())
