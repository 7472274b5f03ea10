"""Starting and stopping a private Ray cluster."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from platformdirs import user_cache_dir

from omniloco_ray.distributed.cluster import confine_to_loopback, count_usable_cpus
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.policy.files import read_policy
from tests.support.clusters import is_alive, list_socket_addresses, wait_until
from tests.support.training import read_metrics


@pytest.mark.slow
def test_training_stays_on_loopback_saves_on_ctrl_c_and_leaves_no_process_or_file(tmp_path):
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": user_cache_dir()}
    arguments = "train", "blind", "--out", tmp_path / "run", "--workers", "2", "--ppo.robots", "64"
    command = subprocess.Popen(
        [sys.executable, "-m", "omniloco_ray", *arguments],
        env=environment,
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    directory = tmp_path / "run/blind"
    try:
        wait_until(lambda: (directory / "metrics.jsonl").exists() or command.poll() is not None)
        driver = psutil.Process(command.pid)
        descendants = driver.children(recursive=True)
        addresses = list_socket_addresses([driver, *descendants])
    finally:
        # A terminal signals the whole process group.
        os.killpg(command.pid, signal.SIGINT)
        output, _ = command.communicate(timeout=60)
    assert command.returncode == 130 and "Add --resume" in output and "Traceback" not in output
    assert len(addresses) > 10 and all(address.is_loopback for address in addresses)
    metrics = read_metrics(directory)[-1]
    assert metrics["workers"] == 2
    assert read_policy(str(directory)).training["samples"] == metrics["samples"]
    psutil.wait_procs(descendants, timeout=10)
    assert not any(map(is_alive, descendants)) and not list(home.iterdir())


@pytest.mark.slow
def test_one_process_can_start_a_second_private_cluster():
    for _ in range(2):
        with open_pool(1) as pool:
            assert list(pool.map_unordered(abs, [-1])) == [(0, 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity masks")
def test_the_cpu_count_respects_the_affinity_mask():
    confine_to_loopback()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert count_usable_cpus() == 1
    finally:
        os.sched_setaffinity(0, cores)
