import base64
import csv
import ctypes.util
import io
import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from html import unescape

import av
import numpy as np
import pytest

from omniloco_ray.cli import failure_clips, main
from omniloco_ray.evaluation import courses
from omniloco_ray.policy.files import read_policy
from omniloco_robot.common.schema import UserError

HEADLINE_KEYS = {"success", "progress", "collision_episodes", "collision_terminations", "energy_kj"}


def test_eval_writes_its_files_and_escapes_user_supplied_names(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(courses, "STEP_HEIGHTS_M", (0.3,))
    monkeypatch.setattr(failure_clips, "write_episode_video", lambda path, *_: path.touch())
    name = "=<b>[red]$a^$ é.safetensors"
    course = "my course.toml"
    task_names = ["flat", course, "step", "flight"]
    replace(read_policy("blind"), training={}).save(tmp_path / name)
    (tmp_path / course).write_text("[[box]]\ncentre_m = [2, 0]\nsize_m = [1, 9]\nheight_m = 0.3\n")
    (tmp_path / "report").mkdir()
    (tmp_path / "report/vary.png").touch()
    flags = "--sim fast --workers 0 --episodes 3 --json new/r.json --out report"
    assert main(["eval", "blind", name, "--terrain", *task_names, *flags.split()]) == 0

    results = json.loads((tmp_path / "new/r.json").read_text())
    assert list(results) == ["blind", name]
    differences = {task: cell.pop("differences", None) for task, cell in results[name].items()}
    assert results["blind"] == results[name]
    assert differences["step"] is None
    for task_name in ("flat", course, "flight"):
        [(baseline_name, values)] = differences[task_name].items()
        assert baseline_name == "blind" and values["success"] == 0
        assert values["success_interval"][0] < 0 < values["success_interval"][1]
        assert {key for key in values if key.endswith("_interval")} == {
            key for key in results[name][task_name] if key.endswith("_interval")
        }
    assert list(results[name]) == task_names
    assert set(results[name][course]) >= HEADLINE_KEYS | {"crossed", "crossed_interval"}
    assert name in capsys.readouterr().out

    with (tmp_path / "report/episodes.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["terrain"] == "flat"]
    assert [row["policy"] for row in rows] == ["blind"] * 3 + [f"'{name}"] * 3
    mean_energy_kj = np.mean([float(row["energy_kj"]) for row in rows])
    assert mean_energy_kj == pytest.approx(results[name]["flat"]["energy_kj"])

    html = (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;[red]" in html
    assert "<b>" not in html
    assert "http" not in re.sub('base64,[^"]*', "", html)
    for file_name in ("figure.png", "courses.png", "gait.png"):
        png = (tmp_path / "report" / file_name).read_bytes()
        assert png.startswith(b"\x89PNG")
        assert base64.b64encode(png).decode() in html
    assert "<h2>Field suite</h2>" in html
    assert not (tmp_path / "report/vary.png").exists()


FALLING_COMMAND = (
    "eval blind --terrain flat --episodes 2 --randomisation.friction 0 --sim fast --workers 0 --out"
)


@pytest.mark.parametrize("error", [UserError("No <GL>."), RuntimeError("No <GL>.\n")])
def test_a_machine_that_cannot_render_gets_the_report_and_one_line(
    tmp_path, monkeypatch, capsys, error
):
    def fail_after_the_scores(*_):
        assert (tmp_path / "results.json").exists() and (tmp_path / "report.html").exists()
        raise error

    monkeypatch.setattr(failure_clips, "write_episode_video", fail_after_the_scores)
    assert main([*FALLING_COMMAND.split(), str(tmp_path)]) == 0
    [line] = [line for line in capsys.readouterr().out.splitlines() if "Clips" in line]
    assert "No <GL>." in line
    page = (tmp_path / "report.html").read_text()
    assert "No &lt;GL&gt;." in page and "<video" not in page
    assert page.count("<code>omniloco play blind --terrain flat --episode") == 2


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_the_report_has_clips_whose_commands_show_the_episodes(tmp_path):
    # A new process, since MuJoCo's backend is fixed at its first import.
    def run_omniloco(*words):
        command = [sys.executable, "-m", "omniloco_ray", *words]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=600)

    run_omniloco(*FALLING_COMMAND.split(), "my report", "--episodes", "1")
    page = (tmp_path / "my report/report.html").read_text()
    [clip] = re.findall('video/mp4;base64,([^"]*)', page)
    with av.open(io.BytesIO(base64.b64decode(clip))) as container:
        frames = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    assert np.abs(frames[0].astype(int) - frames[-1]).mean() > 1
    [command] = re.findall("<code>omniloco (.*)</code>", page)
    run_omniloco(*shlex.split(unescape(command)), "--video", "episode.mp4")
    assert (tmp_path / "episode.mp4").stat().st_size > 1000
