"""Every use of Ray's private APIs. Review this module when changing Ray's minor version."""

import logging
from unittest import mock

import ray
from ray._private import node, ray_constants, utils
from ray.experimental import internal_kv


def is_confined_to_loopback() -> bool:
    """Return whether Ray was imported with `RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0`."""
    return not ray_constants.ENABLE_RAY_CLUSTER


def detect_cpu_count() -> float:
    """Return the machine's CPU count, limited by a container's quota."""
    return utils.get_num_cpus(override_docker_cpu_warning=True)


def init_local_cluster(num_cpus: int, temporary_directory: str) -> None:
    """Start and connect to a single-node cluster that has no API server."""
    # Even without a dashboard, the API server probes cloud metadata addresses.
    with mock.patch.object(node.Node, "start_api_server"):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=num_cpus,
            logging_level=logging.WARNING,
            _temp_dir=temporary_directory,
        )


def put_cluster_value(namespace: str, key: str, value: str) -> None:
    """Write `value` to the cluster's key-value store."""
    internal_kv._internal_kv_put(key, value, namespace=namespace)


def get_cluster_value(namespace: str, key: str) -> bytes | None:
    """Read from the cluster's key-value store; return None if `key` is absent."""
    return internal_kv._internal_kv_get(key, namespace=namespace)
