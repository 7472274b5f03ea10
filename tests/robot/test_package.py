"""The robot's package as a laboratory installs and deploys it."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from omniloco_ray.software_in_loop.robot import SimulatedRobot
from omniloco_ray.software_in_loop.script import ARM_AND_WALK, read_script
from omniloco_ray.software_in_loop.subprocesses import find_free_address
from omniloco_robot.cli import parse_arguments
from omniloco_robot.cli.settings import load_settings
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.udp import UdpSocket
from tests.support.paths import ROOT
from tests.support.runtime_harness import is_upright, make_scenario


def read_doc_example(language):
    [text] = re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/robot.md").read_text(), re.S)
    return text


@pytest.mark.slow
@pytest.mark.skipif("OMNILOCO_TEST_INSTALLS" not in os.environ, reason="downloads packages")
@pytest.mark.usefixtures("disable_gc")
def test_installed_alone_it_walks_a_bundle_and_its_log_plots_as_documented(tmp_path, blind_bundle):
    source, environment = shutil.copytree(ROOT / "robot", tmp_path / "source"), tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    pip = [environment / "bin/pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", source], check=True)
    [packages] = environment.glob("lib/*/site-packages")
    assert not any((packages / name).exists() for name in ("torch", "ray", "mujoco", "numba"))
    with closing(UdpSocket.open(find_free_address(), Clock(0.5))) as udp_socket:
        robot = SimulatedRobot(udp_socket, make_scenario("flat"), ARM_AND_WALK)
        flags = (
            f"--robot {udp_socket.address} --listen {find_free_address()} --clock-rate 0.5".split()
        )
        command = [environment / "bin/omniloco-robot", "run", blind_bundle.directory, *flags]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            robot.run(lambda: robot.time_s > 6 or process.poll() is not None)
            process.terminate()
    assert process.returncode == 0 and is_upright(robot) and robot.cassie.qpos[0] > 0.5
    subprocess.run([sys.executable, "-c", read_doc_example("python")], cwd=tmp_path, check=True)
    assert (tmp_path / "walk.png").stat().st_size > 10_000


def test_the_examples_of_settings_script_and_services_are_valid(tmp_path):
    deploy = ROOT / "robot/deploy"
    assert list(load_settings(deploy / "robot.toml", {}).cameras) == [
        "front",
        "back",
        "left",
        "right",
    ]
    (tmp_path / "script.toml").write_text(read_doc_example("toml"))
    assert read_script(tmp_path / "script.toml").cue[-1].mode == "damping"
    for name in ("run", "vision"):
        unit = configparser.ConfigParser()
        unit.read(deploy / f"omniloco-{name}.service")
        assert parse_arguments(shlex.split(unit["Service"]["ExecStart"])[1:]).subcommand == name
