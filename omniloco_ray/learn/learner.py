"""The owner of a stage's weights, which updates them itself or through the workers."""

from typing import ClassVar

import torch

from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.gradient_update import GradientUpdater
from omniloco_ray.learn.loss_module import Batch, LossModule, MetricTotals
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.learn.worker_group import WorkerGroup
from omniloco_ray.storage.files import StateDict
from omniloco_robot.common.schema import UserError


def select_device(name: str) -> torch.device:
    """Return the device for a value of `learner.device`."""
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("learner.device is cuda, but torch finds no GPU. Set it to auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Learner:
    """The algorithm-independent part of an update."""

    has_replay: ClassVar[bool] = False

    def __init__(self, stage_spec: StageSpec, loss_module: LossModule) -> None:
        self.settings = stage_spec.settings
        self.device = select_device(self.settings.learner.device)
        self.loss_module = loss_module.to(self.device)
        self.updater = GradientUpdater(self.loss_module, self.settings.learner)

    def build_shards(self, parts: list[Batch]) -> list[Batch]:
        """Map each worker's new chunks to its shard of the update."""
        return parts

    def _get_learning_rates(self, samples: int) -> dict[str, float]:
        """Return the learning rate of each parameter group."""
        raise NotImplementedError

    def _finish_update(self, history: list[MetricTotals], samples: int) -> dict[str, float]:
        """Adapt to the minibatches' totals, and return the metrics to log."""
        raise NotImplementedError

    def get_training_state(self) -> StateDict:
        """Return what `--init` needs besides the policy."""
        return {}

    def _uses_collectives(self, worker_group: WorkerGroup) -> bool:
        return worker_group.supports_collectives and self.device.type == "cpu"

    def needs_samples(self, worker_group: WorkerGroup) -> bool:
        """Return whether the workers must send their samples instead of keeping them."""
        return self.has_replay or not self._uses_collectives(worker_group)

    def get_worker_state(self, worker_group: WorkerGroup) -> StateDict:
        """Return the weights, and the optimiser's state if the workers run the update."""
        if self._uses_collectives(worker_group):
            return self.updater.state_dict()
        return {"weights": self.loss_module.get_flat_weights()}

    def learn(
        self, batches: dict[int, Batch], worker_group: WorkerGroup, samples: int
    ) -> tuple[MetricTotals, float]:
        """Update the weights; return the metrics and the CPU seconds used.

        `batches` is by worker ID. A batch is empty if its worker kept the chunks.
        """
        parts = [batches[worker_id] for worker_id in sorted(batches)]
        shards = self.build_shards(parts)
        learning_rates = self._get_learning_rates(samples)
        if not self._uses_collectives(worker_group):
            history, cpu_s = self.updater.run(shards, learning_rates, samples, Communicator())
            return self._finish_update(history, samples), cpu_s
        requests = {
            worker_id: {"learning_rates": learning_rates, "samples": samples, "shard": shard}
            for worker_id, shard in zip(sorted(batches), shards, strict=True)
        }
        # The state here changes only after a complete update, so a lost rank costs one iteration.
        if not (result := worker_group.call_collective("learn", requests)):
            return {}, 0.0
        self.updater.load_state_dict(result["state"])
        return self._finish_update(result["history"], samples), result["cpu_s"] * len(parts)

    def state_dict(self) -> StateDict:
        """Return the state for a checkpoint, by parameter name."""
        return self.updater.get_named_state()

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        self.updater.load_named_state(state)


def compute_step_means(totals: MetricTotals) -> dict[str, float]:
    """Divide each total by the step count."""
    return {
        name: value / max(totals["steps"], 1) for name, value in totals.items() if name != "steps"
    }
