"""Offscreen frames of one robot, for videos and for Gymnasium's `render`."""

from collections.abc import Sequence

import mujoco
import numpy as np

from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.robot_visuals import add_annotations, add_robot
from omniloco_ray.rendering.scene import RenderScene, reset_camera
from omniloco_ray.rendering.snapshot import Snapshot, take_snapshot
from omniloco_ray.rendering.views import VIEWS, View
from omniloco_ray.sim.graphics import report_backend_errors
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.sim.vec_env import LocomotionVecEnv

_CAMERA_GAIN = 0.15


class SceneRenderer:
    """Renders the snapshots of one episode, with a tracking camera."""

    def __init__(
        self,
        terrain: Terrain,
        first_snapshot: Snapshot,
        size: tuple[int, int],
        view: View = VIEWS["oblique"],
        is_annotated: bool = True,
    ) -> None:
        """`size` is the width and the height in pixels."""
        self._scene = RenderScene(terrain, size)
        self._is_annotated = is_annotated
        self._camera = mujoco.MjvCamera()
        reset_camera(self._camera, first_snapshot, view)
        width, height = size
        with report_backend_errors():
            self._renderer = mujoco.Renderer(self._scene.model, height, width)
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_FOG] = True

    def render_frame(self, snapshot: Snapshot, hits: Sequence[Hit] = ()) -> np.ndarray:
        """Return (height, width, 3) RGB bytes."""
        self._scene.track_robot(self._camera, snapshot, _CAMERA_GAIN)
        self._renderer.update_scene(self._scene.data, self._camera)
        self._scene.disable_shadows(self._renderer.scene)
        add_robot(self._renderer.scene, snapshot)
        if self._is_annotated:
            add_annotations(self._renderer.scene, snapshot, hits)
        return self._renderer.render()

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()


class EnvRenderer:
    """Renders environment `index`, rebuilding the scene for each of its episodes."""

    def __init__(self, env: LocomotionVecEnv, size: tuple[int, int], index: int = 0) -> None:
        self._env = env
        self._size = size
        self._index = index
        self._load_episode()

    def _load_episode(self) -> None:
        env, index = self._env, self._index
        self._episode_seed = env.episode_seeds[index]
        self._renderer = SceneRenderer(
            env.get_terrain(index), take_snapshot(env, index), self._size
        )

    def render_frame(self) -> np.ndarray:
        """Return the current state as (height, width, 3) RGB bytes."""
        if self._env.episode_seeds[self._index] != self._episode_seed:
            self.close()
            self._load_episode()
        return self._renderer.render_frame(take_snapshot(self._env, self._index))

    def close(self) -> None:
        """Free the OpenGL context."""
        self._renderer.close()
