"""An iteration's gradient steps, taken by one process or by several ranks together."""

import time
from collections.abc import Mapping

import torch

from omniloco_ray.config.settings import LearnerSettings
from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.loss_module import Batch, LossModule, MetricTotals
from omniloco_ray.learn.optimiser import Optimiser
from omniloco_ray.learn.parameter_vectors import join_arrays, split_vector
from omniloco_ray.storage.files import StateDict


class GradientUpdater:
    """Applies minibatch gradient steps to a loss module."""

    def __init__(self, loss_module: LossModule, settings: LearnerSettings) -> None:
        self.loss_module = loss_module
        self.optimiser = Optimiser(
            loss_module.trainable_parameters, loss_module.get_parameter_group, settings
        )

    def run(
        self,
        batches: list[Batch],
        learning_rates: Mapping[str, float],
        samples: int,
        communicator: Communicator,
    ) -> tuple[list[MetricTotals], float]:
        """Return each minibatch's totals over all ranks, and this rank's CPU seconds.

        A batch's "minibatch" array assigns each chunk to a minibatch in each epoch, so the result
        is independent of which rank holds it. Every rank must hold part of every minibatch.
        """
        start_time_s = time.thread_time()
        shard = self.loss_module.prepare(
            self.loss_module.concatenate_batches(batches), communicator
        )
        history = []
        for minibatch_indices in shard["minibatch"]:
            for minibatch_index in range(int(minibatch_indices.max()) + 1):
                rows = (minibatch_indices == minibatch_index).nonzero()[:, 0]
                gradient, totals = self.loss_module.compute_gradient(shard, rows, samples)
                reduced = communicator.all_reduce(
                    torch.cat([gradient, gradient.new_tensor(list(totals.values()))])
                )
                totals = dict(zip(totals, reduced[len(gradient) :].tolist(), strict=True))
                self.optimiser.step(
                    reduced[: len(gradient)] / max(totals["steps"], 1), learning_rates, communicator
                )
                history.append(totals)
        return history, time.thread_time() - start_time_s

    def state_dict(self) -> StateDict:
        """Return all that `run` changes as flat vectors, for transfer between processes."""
        return {
            "weights": self.loss_module.get_flat_weights(),
            "optimiser": self.optimiser.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned. The optimiser's part may be absent."""
        self.loss_module.set_flat_weights(state["weights"])
        if "optimiser" in state:
            self.optimiser.load_state_dict(state["optimiser"])

    def get_named_state(self) -> StateDict:
        """Return the contents of `state_dict` by parameter name, for files."""
        parameters = self.loss_module.trainable_parameters
        return {
            "weights": split_vector(self.loss_module.get_flat_weights(), parameters),
            "optimiser": self.optimiser.get_named_state(),
        }

    def load_named_state(self, state: StateDict) -> None:
        """Restore what `get_named_state` returned, in any order of the parameters."""
        parameters = self.loss_module.trainable_parameters
        self.loss_module.set_flat_weights(join_arrays(state["weights"], parameters))
        self.optimiser.load_named_state(state["optimiser"])
