"""The policy: a blind actor, plus a correction computed from an encoder's embedding."""

import torch
from torch import Tensor, nn

from omniloco_ray.policy.cores import build_core, get_state_size, run_core
from omniloco_ray.policy.encoders import build_encoder
from omniloco_ray.policy.encoders.base import hold_readings
from omniloco_ray.policy.linear import apply_linear, runs_in_numpy
from omniloco_ray.policy.lstm import Lstm, Projection
from omniloco_ray.policy.settings import PolicySpec
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_robot.common.observation import EMBEDDING_SIZE

_OBSERVATION_FEATURE_COUNT = 64
PRIOR_SCALE = 3


class Normaliser(nn.Module):
    """Fixed input normalisation, which is exactly symmetric and the same in every worker."""

    centre: Tensor
    scale: Tensor

    def __init__(self, robot: RobotModel = CASSIE, extra_size: int = 0) -> None:
        """The last `extra_size` values pass unchanged."""
        super().__init__()
        centre = [*robot.observation_centre, *[0] * extra_size]
        std = [*robot.observation_std, *[1] * extra_size]
        self.register_buffer("centre", torch.tensor(centre, dtype=torch.float32))
        self.register_buffer("scale", 1 / torch.tensor(std, dtype=torch.float32))

    def forward(self, observations: Tensor) -> Tensor:
        """Normalise (..., observation_size) observations. Further columns are another policy's."""
        return (observations[..., : len(self.centre)] - self.centre) * self.scale


class RecurrentActor(nn.Module):
    """A recurrent core and a linear head that is initialised to zero."""

    def __init__(self, core_name: str, input_size: int, width: int, action_size: int) -> None:
        super().__init__()
        self.input_size = input_size
        # The prefix of its weights in files.
        self._core_key = "lstm" if core_name == "lstm" else "recurrent"
        self.add_module(self._core_key, build_core(core_name, input_size, width))
        self.head = nn.Linear(width, action_size)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.hidden_state_size = get_state_size(self.core)

    @property
    def core(self) -> nn.Module:
        """The recurrent core."""
        return self.get_submodule(self._core_key)

    def forward(self, inputs: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Map (steps, num_envs, input_size) inputs to actions, features and the next state."""
        features, hidden_state = run_core(self.core, inputs[..., : self.input_size], hidden_state)
        return apply_linear(features, self.head.weight, self.head.bias), features, hidden_state


class DifferentialActor(nn.Module):
    """Computes the correction that is added to the blind prior's action."""

    def __init__(self, core_name: str, observation_size: int, width: int, action_size: int) -> None:
        super().__init__()
        self.observation_layer = nn.Linear(observation_size, _OBSERVATION_FEATURE_COUNT)
        self._input_sizes = [_OBSERVATION_FEATURE_COUNT, EMBEDDING_SIZE, action_size]
        self.actor = RecurrentActor(core_name, sum(self._input_sizes), width, action_size)

    def forward(
        self,
        normalised: Tensor,
        embedding: Tensor,
        prior_actions: Tensor,
        hidden_state: Tensor,
        hold_steps: int,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the corrections, the core's features and the next hidden state."""
        layer = self.observation_layer
        lstm = self.actor.core
        head = self.actor.head
        scaled_actions = PRIOR_SCALE * prior_actions
        if not (isinstance(lstm, Lstm) and runs_in_numpy(normalised)):
            features = apply_linear(normalised, layer.weight, layer.bias)
            parts = features, hold_readings(embedding, hold_steps, len(features)), scaled_actions
            return self.actor(
                torch.cat([part.to(features.dtype) for part in parts], -1), hidden_state
            )
        # The same function for a fifth less work: `layer` has no activation, so it folds into the
        # LSTM's input weights, and each embedding is multiplied once, however long it is held.
        feature_weight, embedding_weight, prior_weight = lstm.weight_ih_l0.split(
            self._input_sizes, 1
        )
        bias = apply_linear(layer.bias, feature_weight, lstm.bias_ih_l0 + lstm.bias_hh_l0)
        projection = Projection(
            torch.cat([normalised, scaled_actions], -1),
            torch.cat([apply_linear(feature_weight, layer.weight.T), prior_weight], 1),
            apply_linear(embedding, embedding_weight, bias),
            hold_steps,
        )
        features, hidden_state = lstm.run_layers(projection, hidden_state)
        return apply_linear(features, head.weight, head.bias), features, hidden_state


class Policy(nn.Module):
    """All networks of a policy. Only an exteroceptive one has `differential` and `encoder`.

    Sequences are (steps, num_envs, ...). The hidden state is (num_envs, `hidden_state_size`), with
    the prior's columns first, and is zero at the start of an episode. An embedding has one entry
    for every `hold_steps` steps.
    """

    def __init__(self, spec: PolicySpec) -> None:
        super().__init__()
        self.spec = spec
        self.robot = robot = spec.robot
        self.is_exteroceptive = spec.sensor is not None
        self.has_prior = self.is_exteroceptive and spec.network.blind_prior
        self.embedding_size = EMBEDDING_SIZE if self.is_exteroceptive else 0
        extra_size = sum(spec.extra_observations.values())
        self.observation_size = robot.observation_size + extra_size
        self.normaliser = Normaliser(robot, extra_size)
        self.log_std = nn.Parameter(torch.zeros(robot.action_size))
        # A frozen random encoder is rebuilt from the seed, so the order of construction is fixed.
        if self.has_prior or not self.is_exteroceptive:
            blind = spec.blind_actor
            input_size = robot.observation_size + sum(blind.extra_observations.values())
            self.blind = RecurrentActor(
                blind.core, input_size, spec.network.blind_width, robot.action_size
            )
            self.blind.requires_grad_(not self.is_exteroceptive)
        if spec.sensor:
            self.differential = DifferentialActor(
                spec.network.core,
                self.observation_size,
                spec.network.differential_width,
                robot.action_size,
            )
            self.encoder = build_encoder(spec, spec.sensor)
        self.hold_steps = self.encoder.period_steps if spec.sensor else 1
        """The number of steps for which an embedding is held."""
        self.prior_state_size = self.blind.hidden_state_size if self.has_prior else 0
        self.hidden_state_size = self.prior_state_size + self.trainable_actor.hidden_state_size

    @property
    def trainable_actor(self) -> RecurrentActor:
        """The actor that is not frozen."""
        return self.differential.actor if self.is_exteroceptive else self.blind

    def make_hidden_state(self, num_envs: int) -> Tensor:
        """Return the hidden state at the start of an episode."""
        return self.log_std.new_zeros(num_envs, self.hidden_state_size)

    def _forward_prior(self, observations: Tensor, hidden_state: Tensor) -> tuple[Tensor, Tensor]:
        state = hidden_state[:, : self.prior_state_size]
        if not self.has_prior:
            return observations.new_zeros(*observations.shape[:-1], self.robot.action_size), state
        actions, _, state = self.blind(self.normaliser(observations), state)
        return actions, state

    def forward_trainable(
        self,
        observations: Tensor,
        embedding: Tensor | None,
        prior_actions: Tensor,
        hidden_state: Tensor,
        hold_steps: int = 1,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the total actions, and the trainable actor's features and next hidden state."""
        normalised = self.normaliser(observations)
        state = hidden_state[:, self.prior_state_size :]
        if not self.is_exteroceptive:
            return self.blind(normalised, state)
        correction, features, state = self.differential(
            normalised, embedding, prior_actions, state, hold_steps
        )
        return prior_actions + correction, features, state

    def forward(
        self,
        observations: Tensor,
        embedding: Tensor | None,
        hidden_state: Tensor,
        hold_steps: int = 1,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return mean actions in rad, the prior's (zero without one), and the next hidden state."""
        prior_actions, prior_state = self._forward_prior(observations, hidden_state)
        actions, _, state = self.forward_trainable(
            observations, embedding, prior_actions, hidden_state, hold_steps
        )
        return actions, prior_actions, torch.cat([prior_state, state], 1)
