from unittest import mock

import mujoco
import numpy as np

from omniloco_ray.rendering.renderer import EnvRenderer
from tests.support.environments import STILL, make_env


def test_scene_is_rebuilt_only_when_its_own_environment_is_reset(monkeypatch):
    def make_renderer(model, height, width):
        renderer = mock.Mock(scene=mujoco.MjvScene(model, 1000))
        renderers.append(renderer)
        return renderer

    renderers = []
    monkeypatch.setattr(mujoco, "Renderer", make_renderer)
    env = make_env(commands=[STILL, STILL])
    robot_renderer = EnvRenderer(env, (64, 48), index=1)

    env.step(np.zeros(env.actions.shape))
    env.reset(np.array([True, False]))
    robot_renderer.render_frame()
    assert len(renderers) == 1

    # The new episode has the same terrain and command as the previous one.
    env.reset(np.array([False, True]))
    robot_renderer.render_frame()
    assert [renderer.close.call_count for renderer in renderers] == [1, 0]
