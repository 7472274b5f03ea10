"""Ray nodes as child processes of the tests, confined to loopback."""

import ipaddress
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_cache_dir

BIN_DIRECTORY = Path(sys.executable).parent
# On loopback, `ray start` cannot add a node, so this adds one as `ray.cluster_utils` does.
_NODE_SCRIPT = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(
    gcs_address=sys.argv[1], num_cpus=int(sys.argv[2]), num_gpus=1, node_ip_address="127.0.0.1",
    object_store_memory=200_000_000, min_worker_port=0, max_worker_port=0,
    dashboard_agent_listen_port=0, temp_dir=sys.argv[3],
))
print("started, as with --block")
signal.pause()
"""


def is_alive(process):
    """Return whether a `psutil.Process` exists and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, timeout_s=240):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.1)
    return result


def find_free_port():
    """Return an unused TCP port on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def list_socket_addresses(processes):
    """Return the local and remote IP addresses of the processes' sockets."""
    addresses = [
        ipaddress.ip_address(endpoint.ip)
        for process in processes
        for connection in process.net_connections()
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    ]
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def make_loopback_environment(home):
    """Return variables that disable Ray's address discovery, metadata probes and reports."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(home),
        "XDG_CACHE_HOME": user_cache_dir(),
        "PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


class Cluster:
    """A head with a job server, to which nodes can be added."""

    def __init__(self, home, head_cpus):
        """`home` must be a short path, since Ray's sockets go there."""
        self.home = home
        self.nodes = []
        port, jobs_port = find_free_port(), find_free_port()
        self.address = f"127.0.0.1:{port}"
        self.jobs_url = f"http://127.0.0.1:{jobs_port}"
        self.environment = make_loopback_environment(home) | {
            "PYTHONPATH": str(Path(__file__).parent)
        }
        flags = "--head --block --node-ip-address 127.0.0.1 --dashboard-agent-listen-port 0"
        flags += f" --port {port} --dashboard-port {jobs_port}"
        flags += f" --ray-client-server-port {find_free_port()}"
        flags += f" --min-worker-port 0 --max-worker-port 0 --num-cpus {head_cpus}"
        # Every node declares a GPU, which Ray schedules without checking for a device.
        flags += " --num-gpus 1"
        flags += f" --object-store-memory 200000000 --temp-dir {home}"
        self._launch_node(BIN_DIRECTORY / "ray", "start", *flags.split())

    def add_node(self, cpus):
        """Start a node with `cpus` CPUs, and wait until it has joined."""
        self._launch_node(
            sys.executable,
            "-c",
            _NODE_SCRIPT,
            self.address,
            str(cpus),
            self.home / str(len(self.nodes)),
        )

    def _launch_node(self, *command):
        log_path = self.home / f"node-{len(self.nodes)}.log"
        with log_path.open("w") as file:
            node = psutil.Popen(
                command,
                env=self.environment | {"PYTHONUNBUFFERED": "1"},
                stdout=file,
                stderr=file,
            )
        self.nodes.append(node)
        wait_until(lambda: "--block" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()

    def kill_node(self, node):
        """Kill `node` and all its descendants."""
        for process in [*node.children(recursive=True), node]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        node.wait()

    def list_processes(self):
        """Find the cluster's processes by their token, which includes orphans."""
        token = self.environment["RAY_AUTH_TOKEN"]
        matches = []
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("RAY_AUTH_TOKEN") == token and is_alive(process):
                matches.append(process)
        for node in filter(is_alive, self.nodes):
            matches += node.children(recursive=True)
        return set(matches)

    def list_workers(self, node=None):
        """Return the `WorkerActor` processes of `node`, or of the whole cluster."""
        matches = []
        for process in node.children(recursive=True) if node else self.list_processes():
            with suppress(psutil.Error):
                if "".join(process.cmdline()).startswith("ray::WorkerActor"):
                    matches.append(process)
        return matches

    def start_command(self, *command, address=None, **options):
        """Start a command with `RAY_ADDRESS` set, and its output piped."""
        return subprocess.Popen(
            list(map(str, command)),
            env=self.environment | {"RAY_ADDRESS": address or self.address},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run_command(self, *command, **options):
        """Return the command's exit status and output."""
        with self.start_command(*command, **options) as process:
            try:
                output, _ = process.communicate(timeout=600)
            finally:
                process.kill()
        return process.returncode, output

    def stop(self):
        """Stop every node; kill and return the processes that outlived them."""
        processes = self.list_processes()
        for node in filter(is_alive, reversed(self.nodes)):
            node.terminate()
            node.wait(60)
        with suppress(AssertionError):
            wait_until(lambda: not any(map(is_alive, processes)), 30)
        leaked = list(filter(is_alive, processes))
        for process in leaked:
            process.kill()
        return leaked
