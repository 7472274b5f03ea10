"""A real cluster of several Ray nodes with a job server, on loopback."""

import json
import re
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from omniloco_ray.config.loading import STAGES, load_config
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.trainer import Trainer
from omniloco_ray.learn.worker_group import LocalWorkerGroup
from omniloco_ray.policy.files import read_policy
from tests.support.clusters import Cluster, list_socket_addresses, wait_until
from tests.support.paths import ROOT
from tests.support.training import TINY, read_metrics, weights_are_equal

pytestmark = pytest.mark.slow
# 16 environments per worker, for 10 steps.
WORKER_SAMPLES = 160


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:
        cluster = Cluster(Path(home), head_cpus=2)
        try:
            cluster.add_node(1)
            yield cluster
        finally:
            leaked = cluster.stop()
        assert not leaked


@pytest.fixture
def config(tmp_path):
    settings = TINY | {"learner": {"precision": "fp32"}, "checkpoint_s": 0.5, "straggler_s": 60}
    (path := tmp_path / "tiny.toml").write_text(tomli_w.dumps(settings))
    return path


def read_metrics_if_present(directory):
    return read_metrics(directory) if (directory / "metrics.jsonl").exists() else []


def assert_counters_are_consistent(directory, sample_limit):
    rows = read_metrics(directory)
    assert [line["iteration"] for line in rows] == list(range(1, len(rows) + 1))
    increments = np.diff([0] + [line["samples"] for line in rows])
    maximum = WORKER_SAMPLES * np.array([line["workers"] for line in rows])
    assert (increments > 0).all() and (increments <= maximum).all() and increments[0] == maximum[0]
    assert rows[-2]["samples"] < sample_limit <= rows[-1]["samples"]
    assert read_policy(str(directory)).training["samples"] == rows[-1]["samples"]
    assert (np.diff([line["core_seconds"] for line in rows]) > 0).all()


class TestJobs:
    @staticmethod
    def submit_job(cluster, *arguments):
        return cluster.start_command(ROOT / "cluster/submit", *arguments, address=cluster.jobs_url)

    def test_three_stages_resume_after_a_job_stop_and_write_to_the_output_directory(
        self, cluster, config, tmp_path
    ):
        output_directory = tmp_path / "shared é"
        train = "train", "all", "--config", config, "--out", output_directory, "--workers", 2
        with self.submit_job(cluster, *train, "--checkpoint-s", 1000) as job:
            name = re.search(
                r"raysubmit_\w+", next(line for line in job.stdout if "raysubmit_" in line)
            )[0]
            wait_until(
                lambda: (
                    len(read_metrics_if_present(output_directory / "blind")) > 2
                    or job.poll() is not None
                )
            )
            addresses = list_socket_addresses(cluster.list_workers())
            assert cluster.run_command("ray", "job", "stop", name, address=cluster.jobs_url)[0] == 0
            assert "Add --resume" in job.stdout.read()
        assert addresses and all(address.is_loopback for address in addresses)
        stopped = read_metrics(output_directory / "blind")
        assert (
            read_policy(str(output_directory / "blind")).training["samples"]
            == stopped[-1]["samples"]
        )

        wait_until(lambda: not cluster.list_workers())
        with self.submit_job(cluster, *train, "--resume", "--samples", 1000) as job:
            output = job.stdout.read()
        assert job.returncode == 0, output
        assert read_metrics(output_directory / "blind")[: len(stopped)] == stopped
        for stage in STAGES:
            assert read_policy(str(output_directory / stage), stage).training["samples"] >= 1000
            assert read_metrics(output_directory / stage)[-1]["workers"] == 2
        [progress, *_] = [line for line in output.split("\n") if line.startswith("student: ")]
        assert progress.isprintable() and "samples" in progress

    def test_an_output_directory_inside_the_jobs_temporary_copy_is_rejected(self, cluster):
        with self.submit_job(cluster, "train", "blind", "--out", "runs/lost") as job:
            assert "'runs/lost' is inside the job's temporary copy" in job.stdout.read()
        assert job.returncode != 0

    def test_a_driver_that_reserves_a_gpu_runs_on_the_head(self, cluster):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", f"Bearer {cluster.environment['RAY_AUTH_TOKEN']}")]
        options = "--submission-id", "gpu", "--entrypoint-num-gpus", 1
        with self.submit_job(cluster, *options, "--", "--help") as job:
            output = job.stdout.read()
        assert job.returncode == 0 and "usage: omniloco" in output, output
        job_info, nodes = (
            json.load(opener.open(f"{cluster.jobs_url}/api/{path}", timeout=30))
            for path in ("jobs/gpu", "v0/nodes")
        )
        [head] = [node for node in nodes["data"]["result"]["result"] if node["is_head_node"]]
        assert job_info["driver_node_id"] == head["node_id"]

    def test_the_job_server_requires_its_token(self, cluster):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(urllib.error.HTTPError, match="401"):
            opener.open(f"{cluster.jobs_url}/api/jobs/", timeout=30)


def test_requesting_more_workers_than_free_cpus_is_an_error(cluster, tmp_path):
    status, output = cluster.run_command(
        "omniloco", "train", "blind", "--out", tmp_path, "--workers", 120
    )
    assert status == 2 and "too few for 120 workers" in output and "Traceback" not in output


def test_ranks_on_two_nodes_agree_with_one_learner_and_a_killed_run_resumes_bit_for_bit(
    cluster, config, tmp_path
):
    def build_command(name, *flags):
        wait_until(lambda: not cluster.list_workers())
        output_directory = tmp_path / name
        return "omniloco", "train", "teacher", "--config", config, "--out", output_directory, *flags

    killed, uninterrupted = tmp_path / "killed/teacher", tmp_path / "uninterrupted/teacher"
    with cluster.start_command(*build_command("killed", "--workers", 3)) as driver:
        try:
            wait_until(lambda: len(list(killed.glob("checkpoints/i*"))) > 1 or driver.poll())
        finally:
            driver.kill()
    sample_limit = read_metrics(killed)[-1]["samples"] + 2000
    for name in ("killed", "uninterrupted"):
        status, output = cluster.run_command(
            *build_command(name, "--workers", 3, "--resume", "--samples", sample_limit)
        )
        assert status == 0 and ("resumes" in output) == (name == "killed"), output
    assert weights_are_equal(killed, uninterrupted)
    assert_counters_are_consistent(killed, sample_limit)

    stage_spec = StageSpec("teacher", load_config(str(config))["teacher"], read_policy("blind"))
    expected = Trainer(stage_spec, LocalWorkerGroup, 3).iterate()
    actual = read_metrics(uninterrupted)[0]
    for name in ("kl", *(name for name in expected if name.startswith("loss/"))):
        assert actual[name] == pytest.approx(expected[name], rel=5e-3, abs=1e-6)


def test_a_run_survives_a_slow_worker_and_the_loss_of_a_worker_a_rank_a_node_and_its_driver(
    cluster, config, tmp_path
):
    directory = tmp_path / "blind"
    head, worker_node = cluster.nodes
    train = "omniloco", "train", "blind", "--out", tmp_path

    def wait_for_update(worker_count):
        """Return the next iteration that makes an update with `worker_count` workers."""
        row_count = len(read_metrics_if_present(directory))

        def find_updates():
            assert driver.poll() is None, driver.stdout.read()
            return [
                row
                for row in read_metrics_if_present(directory)[row_count:]
                if row["workers"] == worker_count and "kl" in row
            ]

        return wait_until(find_updates)[0]

    wait_until(lambda: not cluster.list_workers())
    flags = (
        "--config",
        config,
        "--reward",
        "fault_injection:inject_faults=1",
        "--straggler-s",
        0.5,
        "--workers",
        3,
    )
    with cluster.start_command(*train, *flags) as driver:
        try:
            wait_for_update(3)
            (delay_request := cluster.home / f"delay-{cluster.list_workers(head)[0].pid}").touch()
            reduced = wait_for_update(2)
            # Waiting for it would have taken 5 s.
            assert (
                reduced["seconds"] - read_metrics(directory)[reduced["iteration"] - 2]["seconds"]
                < 5
            )
            delay_request.unlink()
            wait_for_update(3)

            cluster.list_workers(head)[0].kill()
            wait_for_update(2)
            wait_for_update(3)
            row_count = len(read_metrics(directory))
            (cluster.home / f"crash-{cluster.list_workers(head)[0].pid}").touch()
            wait_for_update(2)
            wait_for_update(3)
            assert any("kl" not in line for line in read_metrics(directory)[row_count:])

            cluster.kill_node(worker_node)
            wait_for_update(2)
            cluster.add_node(1)
            wait_for_update(3)
        finally:
            driver.kill()
    wait_until(lambda: not cluster.list_workers())

    sample_limit = read_metrics(directory)[-1]["samples"] + 2000
    status, output = cluster.run_command(
        *train, "--resume", "--workers", 2, "--samples", sample_limit
    )
    assert status == 0, output
    resumed = int(re.search(r"resumes after ([\d,]+)", output)[1].replace(",", ""))
    assert 0 < resumed <= sample_limit - 2000
    assert read_metrics(directory)[-1]["workers"] == 2
    assert_counters_are_consistent(directory, sample_limit)
    wait_until(lambda: not cluster.list_workers())


def test_a_sweep_reserves_each_trials_workers_and_survives_a_failed_trial(
    cluster, config, tmp_path
):
    sweep = """
[sweep]
stage = "blind"
rounds = 1
grid.reward."fault_injection:return_nan" = [0, 1, 0]
held_out = { terrains = ["flat"], episodes = 2 }
"""
    config.write_text(f"workers = 2\nsamples = 1000\n{config.read_text()}{sweep}")
    wait_until(lambda: not cluster.list_workers())
    # Trials of two workers on three cores: without a reservation each could get stuck on one.
    status, output = cluster.run_command("omniloco", "sweep", config, "--out", tmp_path / "out")
    assert status == 1 and "Trial 002 failed. The reward term" in output, output
    ranking = json.loads((tmp_path / "out/ranking.json").read_text())
    assert [row["trial"] for row in ranking] == ["001", "003"] and "Traceback" not in output
    for row in ranking:
        rows = read_metrics(tmp_path / "out/trials" / row["trial"] / "blind")
        assert {line["workers"] for line in rows} == {2} and len(row["rounds"]) == 1
