"""The registered Gymnasium environments: those of `sim.gym`, with `render_mode`."""

from typing import TYPE_CHECKING, Any

from omniloco_ray.sim.graphics import select_offscreen_backend, use_offscreen_backend
from omniloco_ray.sim.gym import CassieEnv, CassieVectorEnv
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_robot.common.joints import POLICY_HZ

if TYPE_CHECKING:
    from omniloco_ray.rendering.renderer import EnvRenderer

_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": POLICY_HZ}
_FRAME_SIZE = (640, 480)


class _RenderingMixin:
    """OpenGL is first used in `render`, so a `render_mode` that is never used needs no driver."""

    world: LocomotionVecEnv

    def __init__(self, render_mode: str | None = None, **keywords: Any) -> None:
        self._renderers: list[EnvRenderer] = []
        if render_mode not in (None, *_METADATA["render_modes"]):
            raise ValueError(f"render_mode must be None or 'rgb_array', got {render_mode!r}")
        if render_mode:
            # Before the reference simulator imports MuJoCo.
            select_offscreen_backend()
        super().__init__(**keywords)
        self.render_mode = render_mode

    def _render_frames(self) -> tuple[Any, ...]:
        if not self._renderers:
            use_offscreen_backend()
            # Imported here because it imports MuJoCo, which fixes the backend.
            from omniloco_ray.rendering.renderer import EnvRenderer

            indices = range(self.world.num_envs)
            self._renderers = [EnvRenderer(self.world, _FRAME_SIZE, index) for index in indices]
        return tuple(renderer.render_frame() for renderer in self._renderers)

    def _close_renderers(self) -> None:
        while self._renderers:
            self._renderers.pop().close()


class RenderedCassieEnv(_RenderingMixin, CassieEnv):
    """`render` returns a (480, 640, 3) RGB frame, or None without a `render_mode`."""

    metadata = _METADATA

    def render(self) -> Any:
        return self._render_frames()[0] if self.render_mode else None

    def close(self) -> None:
        self._close_renderers()


class RenderedCassieVectorEnv(_RenderingMixin, CassieVectorEnv):
    """`render` returns a frame for each robot, or None without a `render_mode`."""

    metadata = CassieVectorEnv.metadata | _METADATA  # type: ignore[misc]

    def render(self) -> tuple[Any, ...] | None:
        return self._render_frames() if self.render_mode else None

    def close_extras(self, **keywords: Any) -> None:
        self._close_renderers()
