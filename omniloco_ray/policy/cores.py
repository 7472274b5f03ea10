"""The recurrent cores that an actor can have: the LSTM, a GRU, or a user's own."""

import numpy as np
import torch
from torch import Tensor, nn

from omniloco_ray.policy.lstm import CoreStep, Lstm
from omniloco_ray.sim.registry import resolve_function
from omniloco_robot.common.schema import UserError

_GRU_LAYER_COUNT = 2


class Gru(nn.GRU):
    """Two layers. A hidden state has both layers' outputs in each row."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__(input_size, width, _GRU_LAYER_COUNT)
        self.hidden_state_size = _GRU_LAYER_COUNT * width

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Map (steps, num_envs, input_size) inputs to the last layer's outputs, and the state."""
        layers = hidden_state.unflatten(1, (_GRU_LAYER_COUNT, -1)).transpose(0, 1).contiguous()
        features, layers = super().forward(inputs, layers)
        return features, layers.transpose(0, 1).flatten(1)


def get_state_size(core: nn.Module) -> int:
    """Return the number of columns in the core's hidden state."""
    return int(core.hidden_state_size)  # type: ignore[arg-type]


def build_core(name: str, input_size: int, width: int) -> nn.Module:
    """Build the core `name`, which is built in or `module:function`, and check a user's shapes."""
    core = resolve_function(name, {"lstm": Lstm, "gru": Gru}, "recurrent core")(input_size, width)
    if not (isinstance(core, nn.Module) and hasattr(core, "hidden_state_size")):
        raise UserError(
            f"The recurrent core '{name}' must return a torch module with `hidden_state_size`."
        )
    if not isinstance(core, Lstm):
        state = torch.zeros(3, get_state_size(core))
        with torch.no_grad():
            actual = [tuple(part.shape) for part in core(torch.zeros(2, 3, input_size), state)]
        if actual != (expected := [(2, 3, width), tuple(state.shape)]):
            raise UserError(
                f"For 2 steps of 3 robots, the recurrent core '{name}' returned the shapes "
                f"{actual}; expected features and a hidden state of {expected}."
            )
    return core


def run_core(core: nn.Module, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
    """Call `core` so that it computes actions in float32, as the LSTM does even under autocast."""
    if isinstance(core, Lstm):
        return core(inputs, hidden_state)
    with torch.autocast(inputs.device.type, enabled=False):
        return core(inputs, hidden_state)


def make_core_step(core: nn.Module, first_column: int) -> CoreStep:
    """Return a single step in numpy, for a hidden state from `first_column` on."""
    if isinstance(core, Lstm):
        return core.make_step(first_column)
    columns = slice(first_column, first_column + get_state_size(core))

    @torch.no_grad()
    def step(inputs: np.ndarray, state: np.ndarray, next_state: np.ndarray) -> np.ndarray:
        arguments = torch.from_numpy(inputs[None]), torch.from_numpy(state[:, columns])
        features, next_state[:, columns] = (part.numpy() for part in run_core(core, *arguments))
        return features[0]

    return step
