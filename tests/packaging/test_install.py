"""The package as a user installs it: into an empty environment, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from omniloco_ray.software_in_loop.subprocesses import find_free_address
from tests.support.paths import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("OMNILOCO_TEST_INSTALLS" not in os.environ, reason="downloads packages"),
]
# Root ignores file permissions unless it drops this capability.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A committed copy of the working tree, so that builds write nothing into the checkout."""
    directory = tmp_path_factory.mktemp("repository")
    for name in run_command("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    identity = "-c user.name=test -c user.email=test@example.invalid"
    for command in ("init", "add .", f"{identity} commit -m test"):
        run_command("git", *command.split(), cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel_path(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, repository
    )
    [path] = directory.glob("omniloco-*.whl")
    return path


def test_the_wheel_contains_exactly_the_packages_modules_and_data_files(repository, wheel_path):
    sources = run_command("git", "ls-files", "omniloco_ray", "robot/omniloco_robot", cwd=repository)
    expected = {name.removeprefix("robot/") for name in sources.splitlines()}
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert "omniloco_ray/pretrained/student.safetensors" in expected


@pytest.fixture(params=["wheel", "git"])
def environment(request, repository, wheel_path, tmp_path):
    directory = tmp_path / "venv"
    source = wheel_path if request.param == "wheel" else f"git+{repository.as_uri()}"
    run_command(sys.executable, "-m", "venv", directory)
    constraints = "--constraint", ROOT / "constraints.txt"
    run_command(directory / "bin/pip", "install", "--quiet", "--no-compile", *constraints, source)
    packages = list(directory.glob("lib/*/site-packages/omniloco_*"))
    run_command("chmod", "-R", "a-w", *packages)
    assert subprocess.run(
        [*UNPRIVILEGED_PREFIX, "touch", packages[0] / "x"], capture_output=True
    ).returncode
    yield directory
    run_command("chmod", "-R", "u+w", *packages)
    shutil.rmtree(directory)


def test_every_command_works_with_the_shipped_policies_from_a_read_only_package(
    environment, tmp_path
):
    (working_directory := tmp_path / "work").mkdir()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["XDG_CACHE_HOME"] = str(tmp_path.parent / "cold-cache")
    omniloco, robot = (
        [*UNPRIVILEGED_PREFIX, environment / "bin" / name]
        for name in ("omniloco", "omniloco-robot")
    )
    options = {"cwd": working_directory, "env": variables}
    for command in (
        "train teacher --out run --samples 1 --workers 1",
        "eval student run/teacher --terrain flat --episodes 1 --workers 0 --out report",
        "play student --video clip.mp4 --seconds 1",
        "export student --out bundle",
    ):
        run_command(*omniloco, *command.split(), **options)
    assert (
        json.loads((working_directory / "report/results.json").read_text())["student"]["flat"][
            "success"
        ]
        == 1
    )
    assert (working_directory / "clip.mp4").stat().st_size > 10_000

    robot_address, runner_address, embedding_address = (str(find_free_address()) for _ in range(3))
    clock_flags = ("--clock-rate", "0.25")
    runner_command = [
        *robot,
        "run",
        "bundle",
        "--robot",
        robot_address,
        "--listen",
        runner_address,
        *clock_flags,
    ]
    with subprocess.Popen(
        [*runner_command, "--embeddings", embedding_address], **options
    ) as runner:
        try:
            run_command(
                *omniloco,
                "sim-robot",
                "--listen",
                robot_address,
                "--seconds",
                2,
                *clock_flags,
                **options,
            )
        finally:
            runner.terminate()
    [log] = (working_directory / "robot-logs").iterdir()
    assert runner.returncode == 0 and ",walk" in log.read_text()
