"""Scripted controllers, whose scores are known in advance."""

import numpy as np

from omniloco_robot.common.joints import POLICY_STEP_S
from tests.support.environments import set_robot_state


def make_kinematic_controller(velocity_m_s, height_m=2):
    """Return a controller that holds the robots upright in the air, and moves them along x."""

    def compute_actions(env, step):
        termination_reasons = env.termination_reasons
        set_robot_state(
            env,
            position=(velocity_m_s * step * POLICY_STEP_S, 0, height_m),
            velocity=(velocity_m_s, 0, 0),
            orientation=(1, 0, 0, 0),
            gyro=0,
        )
        # `set_robot_state` resumes every episode, including those that have ended.
        env.batch.envs["episode"]["termination_reason"] = termination_reasons
        return np.zeros(env.actions.shape)

    return compute_actions
