"""The MuJoCo scene of the viewer and of videos. It is only rendered, never simulated."""

import mujoco
import numpy as np

from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.terrain_visuals import SHADOWLESS_GROUP, add_terrain_geoms
from omniloco_ray.rendering.views import VIEWS, View, compute_look_at_m
from omniloco_ray.sim.terrain import Terrain

SKY_COLOUR = (0.86, 0.91, 0.97)


def _build_base_spec(size: tuple[int, int]) -> mujoco.MjSpec:
    """Return a model with only the sky, fog and lights, for frames of `size` pixels."""
    spec = mujoco.MjSpec()
    visual = spec.visual
    visual.global_.offwidth, visual.global_.offheight = size
    # In software, multisampling doubles the time of a report's small clips.
    visual.quality.offsamples = 4 if size[1] > 240 else 0
    # Small frames render faster with less detail, which they could not show.
    detail = 1 + (size[1] > 360) + 2 * (size[1] >= 720)
    visual.quality.shadowsize = 1024 * detail
    visual.quality.numslices = 12 + 6 * detail
    visual.quality.numstacks = 6 + 3 * detail
    visual.map.shadowclip = 0.75
    visual.headlight.specular = (0.1,) * 3
    visual.headlight.ambient = (0.56,) * 3
    visual.headlight.diffuse = (0.16,) * 3
    visual.rgba.fog = (*SKY_COLOUR, 1)
    visual.map.fogstart = 1.5
    visual.map.fogend = 4
    visual.map.zfar = 10
    spec.stat.extent = 4
    spec.stat.center = (0, 0, 0)
    spec.default.geom.contype = spec.default.geom.conaffinity = 0
    spec.add_texture(
        type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_FLAT,
        rgb1=SKY_COLOUR,
        rgb2=SKY_COLOUR,
        width=8,
        height=48,
    )
    # The light follows the robot, so that the shadow map covers a small area at high resolution.
    spec.worldbody.add_body(mocap=True).add_light(
        type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
        pos=(-2, -1.2, 4),
        dir=(2, 1.2, -4),
        diffuse=(0.4,) * 3,
        specular=(0.1,) * 3,
    )
    return spec


class RenderScene:
    """A terrain with its sky and lights. The robot is appended to each frame's `MjvScene`."""

    def __init__(self, terrain: Terrain, size: tuple[int, int] = (1280, 720)) -> None:
        spec = _build_base_spec(size)
        add_terrain_geoms(spec, terrain)
        self.model = spec.compile()
        self.data = mujoco.MjData(self.model)

    def disable_shadows(self, scene: mujoco.MjvScene) -> None:
        """Keep `SHADOWLESS_GROUP` from casting shadows. `scene` starts with the model's geoms."""
        for index in np.flatnonzero(self.model.geom_group == SHADOWLESS_GROUP):
            scene.geoms[index].category = mujoco.mjtCatBit.mjCAT_DECOR

    def track_robot(self, camera: mujoco.MjvCamera, snapshot: Snapshot, gain: float) -> None:
        """Move the light to the robot, and `camera` by the fraction `gain` of its offset."""
        camera.lookat += gain * (compute_look_at_m(snapshot) - camera.lookat)
        # The light stays behind the camera, which also hides the shadow map's aliased border.
        half_angle_rad = np.radians(camera.azimuth - VIEWS["oblique"].azimuth_deg) / 2
        self.data.mocap_pos[0] = snapshot.position_m
        self.data.mocap_quat[0] = np.cos(half_angle_rad), 0, 0, np.sin(half_angle_rad)
        mujoco.mj_forward(self.model, self.data)


def reset_camera(camera: mujoco.MjvCamera, snapshot: Snapshot, view: View) -> None:
    """Aim `camera` at the robot, from `view` relative to its direction of travel."""
    _, bearing_rad = snapshot.compute_commanded_velocity()
    camera.lookat = compute_look_at_m(snapshot)
    camera.distance = view.distance_m
    camera.azimuth = np.degrees(bearing_rad) + view.azimuth_deg
    camera.elevation = view.elevation_deg
