"""Model an iteration's duration as the sum of its phases, with no overlap between them."""

import math
from dataclasses import dataclass

import numpy as np

from experiments.scale.costs import Costs
from omniloco_ray.config.settings import Settings

# Assumed, since no second machine or GPU was measured.
_NETWORK_HOP_S = 200e-6
_WAKE_UP_S = 200e-6
_NODE_MEMORY_BYTES_S = 50e9
_GPU_STEP_S, _GPU_FLOP_S, _GPU_LINK_BYTES_S = 25e-3, 5e12, 10e9
# Counted from the layer sizes.
_LEARNING_FLOP = 4.6e6


@dataclass(frozen=True)
class Layout:
    """A cluster with one core per worker, and the workers divided evenly among its nodes."""

    workers: int
    nodes: int = 1
    network_gbit_s: float = 10
    gpu: bool = False

    @property
    def local_world_size(self) -> int:
        """The number of ranks on a node."""
        return math.ceil(self.workers / self.nodes)


def _estimate_barrier_seconds(costs: Costs, layout: Layout) -> float:
    """Each step has two barriers to reduce the gradient, and one to gather Muon's update."""
    return costs.steps * (3 + (layout.nodes > 1)) * max(costs.barrier_s, _WAKE_UP_S)


def estimate_iteration_times(costs: Costs, layout: Layout) -> dict[str, float]:
    """Return the seconds of each phase of an iteration."""
    workers, nodes = layout.workers, layout.nodes
    remote_nodes = nodes - 1
    bandwidth_bytes_s = layout.network_gbit_s * 1e9 / 8
    calls = 1 if layout.gpu else 2
    times_s = {
        "calls": calls * (workers * costs.learner_call_s + costs.other_call_s),
        "replay": workers * costs.replay_s,
        "sampling": float(np.quantile(costs.sampling_s, workers / (workers + 1))),
    }
    if layout.gpu:
        batch_bytes = workers * costs.sample_bytes
        flop = workers * costs.samples * _LEARNING_FLOP
        return times_s | {
            "learning": costs.steps * _GPU_STEP_S
            + flop / _GPU_FLOP_S
            + batch_bytes / _GPU_LINK_BYTES_S,
            "collectives": 0,
            "network": remote_nodes
            * (costs.gradient_bytes + batch_bytes / nodes)
            / bandwidth_bytes_s,
        }
    # Writing a rank's row reads it too, and the sum reads it again. Results are read from cache.
    memory_s = (
        costs.steps * layout.local_world_size * 3 * costs.gradient_bytes / _NODE_MEMORY_BYTES_S
    )
    ring_s = (
        2 * remote_nodes * (_NETWORK_HOP_S + 2 * costs.gradient_bytes / nodes / bandwidth_bytes_s)
    )
    return times_s | {
        "learning": costs.learning_s[layout.local_world_size][0],
        "collectives": _estimate_barrier_seconds(costs, layout) + memory_s,
        "network": costs.steps * ring_s
        + (remote_nodes + (nodes > 1)) * costs.state_bytes / bandwidth_bytes_s
        + remote_nodes * layout.local_world_size * costs.replay_bytes / bandwidth_bytes_s,
    }


def estimate_local_throughput(costs: Costs, workers: int, cores: int) -> float:
    """Return samples per second on one machine whose workers may outnumber its cores."""
    layout = Layout(workers)
    worker_cpu_s = float(np.mean(costs.sampling_s)) + costs.learning_s[workers][1]
    worker_cpu_s += 2 * (costs.learner_call_s + costs.other_call_s) + costs.replay_s
    worker_cpu_s += _estimate_barrier_seconds(costs, layout)
    free_cores = cores - workers * costs.idle_fraction
    critical_path_s = sum(estimate_iteration_times(costs, layout).values())
    return workers * costs.samples / max(critical_path_s, workers * worker_cpu_s / free_cores)


def project_throughput(costs: Costs, layout: Layout, settings: Settings) -> float:
    """Return samples per second, including the pauses for probes and checkpoints."""
    samples = layout.workers * costs.samples
    seconds = sum(estimate_iteration_times(costs, layout).values())
    seconds += costs.probe_s * samples / settings.probe_samples
    # Assumes that each worker's state costs as much as a complete single-worker checkpoint.
    return samples / seconds / (1 + layout.workers * costs.checkpoint_s / settings.checkpoint_s)
