"""Muon for hidden matrices and Adam for the rest, with a learning rate for each parameter group.

torch's optimisers keep their state in many small tensors, whereas this state is transferred every
iteration. torch's Muon also rejects convolutions, and is slow on a CPU without bf16.
"""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.config.settings import LearnerSettings
from omniloco_ray.learn.communicator import Communicator
from omniloco_ray.learn.parameter_vectors import join_arrays, split_vector
from omniloco_ray.storage.files import StateDict
from omniloco_robot.common.schema import UserError

_MOMENTUM = 0.9
_VARIANCE_MOMENTUM = 0.99
# Keller Jordan's quintic Newton-Schulz iteration.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
# Heads and first convolutions have too few rows or columns for their spectrum to matter.
_MIN_MUON_SIDE = 16


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring a matrix's singular values near one. Iterating on its Gram matrix halves the work."""
    if len(matrix) < matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-12)
    gram = matrix.T @ matrix
    factors = []
    for remaining in reversed(range(_ITERATIONS)):
        factors.append(factor := torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factor.diagonal().add_(a)
        if remaining:
            gram = factor @ gram @ factor
    return matrix @ reduce(torch.matmul, factors)


@cache
def _assign_ranks(costs: tuple[int, ...], rank_count: int) -> list[int]:
    """Return a rank for each cost: in descending order, each goes to the least-loaded rank."""
    loads = np.zeros(rank_count)
    owners = [0] * len(costs)
    for index in np.argsort(costs, kind="stable")[::-1]:
        owners[index] = int(loads.argmin())
        loads[owners[index]] += costs[index]
    return owners


class Optimiser:
    """Updates parameters from one flat gradient, which it clips by its norm."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        get_group: Callable[[str], str],
        settings: LearnerSettings,
    ) -> None:
        """`parameters` is in the gradient's order; `get_group` maps a name to its group."""
        self._parameters = parameters
        self._weights = weights = [(get_group(name), p) for name, p in parameters.items()]
        self._max_norm = settings.max_gradient_norm
        self._sizes = [weight.numel() for _, weight in weights]
        self._slices = [slice(*ends) for ends in pairwise(accumulate(self._sizes, initial=0))]
        sides = [sorted(torch.atleast_2d(weight).flatten(1).shape) for _, weight in weights]
        self._muon_costs = tuple(
            short**2 * (2 * long + 17 * short)
            if settings.optimiser == "muon" and short >= _MIN_MUON_SIDE
            else 0
            for short, long in sides
        )
        costs = zip(parameters.items(), self._muon_costs, strict=True)
        self._adam_parameters = {name: weight for (name, weight), cost in costs if not cost}
        self._momentum = weights[0][1].new_zeros(sum(self._sizes))
        adam_indices = np.flatnonzero(np.repeat(np.equal(self._muon_costs, 0), self._sizes))
        self._adam_indices = torch.tensor(adam_indices, device=self._momentum.device)
        self._variance = self._momentum.new_zeros(len(adam_indices))
        self._steps = 0

    @torch.no_grad()
    def step(
        self, gradient: Tensor, learning_rates: Mapping[str, float], communicator: Communicator
    ) -> None:
        """Apply `gradient`, which is the same on every rank. A node's ranks divide Muon's work."""
        norm = float(gradient.norm())
        if not np.isfinite(norm):
            raise UserError(
                f"The gradient is no longer finite (norm {norm}), so training stopped before the "
                "update. Lower the learning rate or the reward weights."
            )
        gradient = gradient * min(1.0, self._max_norm / (norm + 1e-12))
        self._steps += 1
        self._momentum.lerp_(gradient, 1 - _MOMENTUM)
        update = self._compute_muon_update(gradient.lerp(self._momentum, _MOMENTUM), communicator)
        self._variance.lerp_(gradient[self._adam_indices] ** 2, 1 - _VARIANCE_MOMENTUM)
        std = (self._variance / (1 - _VARIANCE_MOMENTUM**self._steps)).sqrt()
        mean = self._momentum[self._adam_indices] / (1 - _MOMENTUM**self._steps)
        update[self._adam_indices] = mean / (std + 1e-8)
        for (group, weight), part in zip(self._weights, update.split(self._sizes), strict=True):
            weight.sub_(part.view(weight.shape), alpha=learning_rates[group])

    def _compute_muon_update(self, direction: Tensor, communicator: Communicator) -> Tensor:
        """Overwrite `direction` with Muon's update. The elements of Adam's are undefined."""
        if not any(costs := self._muon_costs):
            return direction
        owned_slices = []
        for index, owner in enumerate(_assign_ranks(costs, communicator.local_world_size)):
            if costs[index] and owner == communicator.local_rank:
                owned_slices.append(part := self._slices[index])
                matrix = direction[part].view(len(self._weights[index][1]), -1)
                # Scaled to the size of an Adam step, so that one learning rate serves both.
                torch.mul(orthogonalise(matrix), 0.2 * max(matrix.shape) ** 0.5, out=matrix)
        return communicator.all_gather(direction, owned_slices)

    def state_dict(self) -> StateDict:
        """Return copies of the moments as flat vectors, and the step count."""
        return {
            "momentum": self._momentum.cpu().numpy().copy(),
            "variance": self._variance.cpu().numpy().copy(),
            "steps": self._steps,
        }

    def load_state_dict(self, state: StateDict) -> None:
        """Restore what `state_dict` returned."""
        self._momentum, self._variance = (
            self._momentum.new_tensor(state[name]) for name in ("momentum", "variance")
        )
        self._steps = state["steps"]

    def get_named_state(self) -> StateDict:
        """Return the contents of `state_dict` by parameter name."""
        state = self.state_dict()
        return state | {
            "momentum": split_vector(state["momentum"], self._parameters),
            "variance": split_vector(state["variance"], self._adam_parameters),
        }

    def load_named_state(self, state: StateDict) -> None:
        """Restore what `get_named_state` returned."""
        momentum = join_arrays(state["momentum"], self._parameters)
        variance = join_arrays(state["variance"], self._adam_parameters)
        self.load_state_dict(state | {"momentum": momentum, "variance": variance})
