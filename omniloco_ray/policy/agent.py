"""Drive the Gymnasium environments with a stored policy. Importing this registers them."""

from typing import Any

import numpy as np

from omniloco_ray.policy.files import load_policy
from omniloco_ray.policy.inference import InferencePolicy
from omniloco_ray.robots import CASSIE
from omniloco_ray.sim.gym import ACTION_LIMIT_RAD


class Agent:
    """Runs a policy on a single or a vector environment, and holds its hidden state."""

    def __init__(self, policy: str) -> None:
        """Load `policy`: a shipped name, a stage directory or a policy file."""
        self.policy = load_policy(policy)
        spec = self.policy.spec
        self.sensors = (spec.sensor,) if spec.sensor else ()
        """The value for the environment's `sensors` keyword."""
        self.settings: dict[str, Any] = {"cameras": spec.cameras, "commands": spec.commands}
        """The value for its `settings` keyword: the cameras, commands and robot of training."""
        if self.policy.robot != CASSIE:
            self.settings["robot"] = self.policy.robot
        if spec.extra_observations:
            self.settings["extra_observations"] = spec.extra_observations
        self._inference_policy: InferencePolicy | None = None

    def reset(self, mask: np.ndarray | None = None) -> None:
        """Zero the hidden state where the (num_envs,) `mask` is true, or everywhere."""
        if mask is None:
            self._inference_policy = None
        elif self._inference_policy:
            self._inference_policy.reset_hidden_state(np.asarray(mask))

    def act(self, observation: Any) -> np.ndarray:
        """Return the mean action within `action_space`, encoding the sensor on every call."""
        parts = observation if isinstance(observation, dict) else {"proprioception": observation}
        if missing := set(self.sensors) - parts.keys():
            raise ValueError(f"this policy needs an environment with sensors={tuple(missing)}")
        robot, size = self.policy.robot, parts["proprioception"].shape[-1]
        if size != self.policy.observation_size:
            raise ValueError(
                f"this policy for '{robot.name}' has {self.policy.observation_size} observations, "
                f"not {size}; create the environment with settings=agent.settings"
            )
        is_unbatched = parts["proprioception"].ndim == 1
        batch = {name: part[None] if is_unbatched else part for name, part in parts.items()}
        camera_names = getattr(observation, "camera_names", None)
        if "depth" in self.sensors and camera_names:
            batch["depth"] = batch["depth"][:, self._find_camera_indices(camera_names)]
        if self._inference_policy is None:
            self._inference_policy = InferencePolicy(self.policy, len(batch["proprioception"]))
        for sensor in self.sensors:
            self._inference_policy.encode_input(batch[sensor])
        actions = self._inference_policy.act(batch["proprioception"]).clip(
            -ACTION_LIMIT_RAD, ACTION_LIMIT_RAD
        )
        return actions[0] if is_unbatched else actions

    def _find_camera_indices(self, camera_names: tuple[str, ...]) -> list[int]:
        """Return the index in `camera_names` of each of the policy's cameras."""
        expected_names = tuple(self.policy.spec.cameras.mounts)
        if not set(expected_names) <= set(camera_names):
            raise ValueError(
                f"this policy needs the cameras {expected_names}, but the environment has "
                f"{camera_names}; create it with settings=agent.settings"
            )
        return [camera_names.index(name) for name in expected_names]
