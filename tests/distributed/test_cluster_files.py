"""The set-ups under cluster/, each checked by its own tool's parser or schema."""

import json
import os
import re
import shlex
import shutil
import subprocess
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from unittest.mock import Mock

import dockerfile
import kubernetes_validate
import pytest
import yaml

from omniloco_ray.distributed.cluster import confine_to_loopback
from tests.support.paths import ROOT

CLUSTER_DIRECTORY = ROOT / "cluster"
SUBMIT = shlex.quote(str(CLUSTER_DIRECTORY / "submit"))


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def parse_ray_start(arguments):
    """Parse `arguments` with the parser of `ray start`, without running it."""
    # Must precede Ray's first import, or later tests could not start a private cluster.
    confine_to_loopback()
    from ray.scripts.scripts import start

    return start.make_context("start", arguments).params


@pytest.fixture
def lab_config():
    confine_to_loopback()
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((CLUSTER_DIRECTORY / "lab.yaml").read_text()))
    validate_config(config)
    # Ray's autoscalers would read the user's private key to hash it.
    del config["auth"]["ssh_private_key"]
    return config


@pytest.fixture
def run_with_mock_ray(tmp_path):
    """Run a shell command in which `ray` only prints its autoscaler setting and its arguments."""
    (tmp_path / "ray").write_text('#!/bin/sh\nprintf "%s\\n" "$RAY_enable_autoscaler_v2" "$@"\n')
    (tmp_path / "ray").chmod(0o755)
    # `ray up` exports this variable before each of the head's start commands.
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "RAY_enable_autoscaler_v2": "1"}
    return partial(subprocess.run, shell=True, env=environment, capture_output=True, text=True)


def count_workers_of_autoscaler_v1(config):
    from ray.autoscaler._private.autoscaler import StandardAutoscaler
    from ray.autoscaler._private.load_metrics import LoadMetrics
    from ray.autoscaler._private.local.node_provider import record_local_head_state_if_needed

    # The local provider only edits a state file. Without updaters, nothing connects to a node.
    config["provider"] |= {
        "head_ip": "127.0.0.1",
        "worker_ips": [f"127.0.0.{2 + i}" for i in range(len(config["provider"]["worker_ips"]))],
        "disable_node_updaters": True,
        "foreground_node_launch": True,
        "worker_liveness_check": False,
    }
    autoscaler = StandardAutoscaler(
        lambda: config, LoadMetrics(), Mock(), process_runner=Mock(), update_interval_s=0
    )
    record_local_head_state_if_needed(autoscaler.provider)
    for _ in range(3):
        autoscaler.update()
    assert autoscaler.num_failures == 0
    return len(autoscaler.provider.non_terminated_nodes({"ray-node-type": "worker"}))


def count_workers_of_autoscaler_v2(config):
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.schema import AutoscalerInstance
    from ray.core.generated.autoscaler_pb2 import NodeState
    from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

    parsed, node_type = AutoscalingConfig(config, skip_content_hash=True), config["head_node_type"]
    head = AutoscalerInstance(
        cloud_instance_id="head",
        ray_node=NodeState(ray_node_type_name=node_type, node_id=b"head"),
        im_instance=Instance(
            instance_type=node_type, status=Instance.RAY_RUNNING, node_kind=NodeKind.HEAD
        ),
    )
    request = SchedulingRequest(
        disable_launch_config_check=True,
        node_type_configs=parsed.get_node_type_configs(),
        max_num_nodes=parsed.get_max_num_nodes(),
        current_instances=[head],
    )
    return sum(launch.count for launch in ResourceDemandScheduler().schedule(request).to_launch)


def test_the_launchers_autoscaler_starts_120_cores_with_token_authentication(
    lab_config, run_with_mock_ray, tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path / "state"))
    (uses_v2, _, *head_arguments), (_, _, *worker_arguments) = (
        run_with_mock_ray(lab_config[f"{role}_start_ray_commands"][-1]).stdout.splitlines()
        for role in ("head", "worker")
    )
    head, worker = parse_ray_start(head_arguments), parse_ray_start(worker_arguments)
    count_workers = {"0": count_workers_of_autoscaler_v1, "1": count_workers_of_autoscaler_v2}
    assert head["num_cpus"] + count_workers[uses_v2](lab_config) * worker["num_cpus"] == 120
    assert lab_config["auth_mode"] == "token" and head["dashboard_host"] == "127.0.0.1"


@pytest.mark.parametrize("has_gpu", [True, False])
def test_the_launchers_container_gets_a_gpu_if_the_machine_has_one(lab_config, has_gpu):
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    runner = Mock(docker_config=lab_config["docker"], docker_cmd="docker")
    runner.ssh_command_runner.run.return_value = b"nvidia-container-runtime" if has_gpu else b"runc"
    options = DockerCommandRunner._configure_runtime(runner, lab_config["docker"]["run_options"])
    arguments = shlex.split(" ".join(options))
    # Docker refuses --gpus on a machine without one, and the runtime exposes none by default.
    assert ("--runtime=nvidia" in arguments) == has_gpu and "--gpus" not in arguments
    assert ("--env", "NVIDIA_VISIBLE_DEVICES=all") in pairwise(arguments)


@pytest.mark.parametrize(
    ("options", "gpu_count", "requests_head"),
    [
        ("", None, False),
        ("--submission-id first --", None, False),
        ("--entrypoint-num-gpus 1 --", 1, True),
        ("--no-wait --entrypoint-num-gpus=1 --", 1, True),
        ("""--entrypoint-resources '{"node:__internal_head__": 0.001}' --""", None, True),
    ],
)
def test_submit_passes_rays_options_and_keeps_the_driver_on_the_head(
    run_with_mock_ray, options, gpu_count, requests_head
):
    confine_to_loopback()
    from ray._common.constants import HEAD_NODE_RESOURCE_NAME
    from ray.dashboard.modules.job.cli import submit

    result = run_with_mock_ray(f"{SUBMIT} {options} train all --out '/shared/a b'")
    _, _, _, *arguments = result.stdout.splitlines()
    parsed = submit.make_context("submit", arguments).params
    assert parsed["entrypoint"] == ("omniloco", "train", "all", "--out", "/shared/a b")
    assert parsed["entrypoint_num_gpus"] == gpu_count
    resources = json.loads(parsed["entrypoint_resources"] or "{}")
    assert (HEAD_NODE_RESOURCE_NAME in resources) == requests_head


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--entrypoint-num-gpus 1 train all", "expected '--'"),
        ("""--entrypoint-resources '{"disk": 1}' -- train all""", "runs on the head"),
    ],
)
def test_submit_rejects_invalid_options(run_with_mock_ray, arguments, message):
    result = run_with_mock_ray(f"{SUBMIT} {arguments}")
    assert result.returncode == 2 and message in result.stderr and not result.stdout


def test_the_kuberay_pods_fit_kubernetes_schema_and_give_120_cores_with_token_authentication():
    spec = yaml.safe_load((CLUSTER_DIRECTORY / "kuberay.yaml").read_text())["spec"]
    cores = 0
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
        kubernetes_validate.validate(pod, "1.33", strict=True)
        flags = [f"--{name}={value}" for name, value in group["rayStartParams"].items()]
        cores += parse_ray_start(flags)["num_cpus"] * group.get("replicas", 1)
    assert cores == 120 and spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


def test_the_image_parses_and_copies_only_what_exists():
    commands = dockerfile.parse_file(str(CLUSTER_DIRECTORY / "Dockerfile"))
    assert {command.cmd.lower() for command in commands} <= set(dockerfile.all_cmds())
    sources = [name for command in commands if command.cmd == "COPY" for name in command.value[:-1]]
    assert "omniloco_ray" in sources and all((ROOT / name).exists() for name in sources)


@require_program("shellcheck")
def test_the_scripts_pass_shellcheck():
    subprocess.run(
        ["shellcheck", CLUSTER_DIRECTORY / "slurm.sbatch", CLUSTER_DIRECTORY / "submit"], check=True
    )


@require_program("sbatch")
def test_sbatch_reads_the_slurm_script_as_120_cores_with_a_warning_signal(tmp_path):
    # No controller listens there, so sbatch prints what it has parsed and fails.
    settings = "ClusterName=none\nSlurmctldHost=localhost\nSlurmctldPort=9\nMessageTimeout=1\n"
    (tmp_path / "slurm.conf").write_text(settings + "AuthType=auth/none\n")
    result = subprocess.run(
        ["sbatch", "--test-only", "-v", CLUSTER_DIRECTORY / "slurm.sbatch"],
        env=os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf")},
        capture_output=True,
        text=True,
    )
    options = dict(re.findall(r"^sbatch: ([\w-]+) +: (.*)$", result.stderr, re.M))
    assert int(options["nodes"]) * int(options["cpus-per-task"]) == 120
    assert options["signal"] == "B:USR1@300" and "requeue" in options
