"""The classes that implement each training algorithm."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from omniloco_ray.learn.dagger import DaggerLearner, DaggerRolloutCollector, Distillation
from omniloco_ray.learn.learner import Learner
from omniloco_ray.learn.loss_module import LossModule
from omniloco_ray.learn.ppo import ActorCritic, PpoLearner
from omniloco_ray.learn.ppo_rollout import PpoRolloutCollector
from omniloco_ray.learn.rollout import RolloutCollector
from omniloco_ray.learn.stage_spec import StageSpec
from omniloco_ray.policy.stages import Algorithm


class AlgorithmClasses(NamedTuple):
    """`learner` and `collector` take the result of `loss_module` as their second argument."""

    loss_module: Callable[[StageSpec], LossModule]
    learner: Callable[[StageSpec, Any], Learner]
    collector: Callable[[StageSpec, Any, int, np.random.SeedSequence], RolloutCollector]


ALGORITHMS: dict[Algorithm, AlgorithmClasses] = {
    "ppo": AlgorithmClasses(ActorCritic, PpoLearner, PpoRolloutCollector),
    "dagger": AlgorithmClasses(Distillation, DaggerLearner, DaggerRolloutCollector),
}
"""Each key is also the name of the algorithm's settings table."""
