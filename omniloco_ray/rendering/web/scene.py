"""The browser's 3D view. The world moves under a fixed camera, which the user can still orbit."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import trimesh
import viser

from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.robot_visuals import add_annotations, add_robot
from omniloco_ray.rendering.scene import SKY_COLOUR, RenderScene
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.views import View, compute_look_at_m
from omniloco_ray.rendering.web.meshes import (
    UNIT_MESHES,
    Instance,
    split_geom,
    triangulate_terrain,
)
from omniloco_ray.sim.terrain import Terrain

_MAX_GEOM_COUNT = 1000
_TRACKING_GAIN = 0.15
# Beyond this offset the episode has restarted, and the view jumps to the robot.
_MAX_TRACKING_OFFSET_M = 1.0
_FOG_RANGE_M = (8.0, 24.0)
_FIELD_OF_VIEW_RAD = np.radians(55)
# viser takes the colours of instances as linear, and all others as sRGB.
_SRGB_GAMMA = 2.2


class WebScene:
    """Shows a terrain and snapshots of the robot to all of the server's clients."""

    def __init__(self, server: viser.ViserServer, view: View) -> None:
        self._server, self._view = server, view
        scene = server.scene
        sky_rgb = (255 * np.array(SKY_COLOUR)).astype(np.uint8)
        scene.set_background_image(np.tile(sky_rgb, (2, 2, 1)), "png")
        scene.configure_fog(*_FOG_RANGE_M, color=sky_rgb)
        scene.configure_default_lights(False)
        scene.configure_environment_map(None)
        scene.add_light_hemisphere(
            "/sky", ground_color=(130, 130, 140), intensity=1.9, position=(0, 0, 1)
        )
        scene.add_light_directional(
            "/sun", intensity=1.5, cast_shadow=True, position=(-0.6, -1.6, 4)
        )
        self._world = scene.add_frame("/world", show_axes=False)
        self._terrain = scene.add_frame("/world/terrain", show_axes=False)
        self._batches = {shape: self._add_batch(shape) for shape in UNIT_MESHES}
        self._geoms = mujoco.MjvScene(RenderScene(Terrain()).model, _MAX_GEOM_COUNT)
        self._look_at_m = np.zeros(3)
        self._start_bearing_rad: float | None = None

    def _add_batch(self, shape: str) -> viser.BatchedMeshHandle:
        """Add a node for all instances of a shape, which then cost one message a frame."""
        # Duplicates the vertices along sharp edges.
        mesh = trimesh.graph.smooth_shade(UNIT_MESHES[shape], np.radians(40), None)
        return self._server.scene.add_batched_meshes_simple(
            f"/world/{shape}",
            mesh.vertices,
            mesh.faces,
            np.eye(1, 4),
            np.zeros((1, 3)),
            batched_scales=np.ones((1, 3)),
            batched_colors=np.zeros((1, 3), np.uint8),
            lod="off",
            visible=False,
        )

    def _reset_cameras(self, snapshot: Snapshot) -> None:
        _, bearing_rad = snapshot.compute_commanded_velocity()
        # New weights repeat the same start, for which the user's own view stays.
        if bearing_rad == self._start_bearing_rad:
            return
        self._start_bearing_rad = bearing_rad
        azimuth_rad = bearing_rad + np.radians(self._view.azimuth_deg)
        elevation_rad = np.radians(self._view.elevation_deg)
        axis = np.array([np.cos(azimuth_rad), np.sin(azimuth_rad), np.tan(elevation_rad)])
        cameras: list[Any] = [client.camera for client in self._server.get_clients().values()]
        for camera in (self._server.initial_camera, *cameras):
            camera.position = -self._view.distance_m * np.cos(elevation_rad) * axis
            camera.look_at = np.zeros(3)
            camera.fov = _FIELD_OF_VIEW_RAD

    def show_terrain(self, terrain: Terrain, snapshot: Snapshot) -> None:
        """Replace the terrain, and aim the cameras at the robot in `snapshot`."""
        scene = self._server.scene
        self._terrain.remove()
        self._terrain = scene.add_frame("/world/terrain", show_axes=False)
        for rgba, triangles_m in triangulate_terrain(RenderScene(terrain)).items():
            vertices_m = triangles_m.reshape(-1, 3)
            faces = np.arange(len(vertices_m)).reshape(-1, 3)
            name = f"/world/terrain/{bytes(rgba).hex()}"
            scene.add_mesh_simple(
                name,
                vertices_m,
                faces,
                color=np.array(rgba[:3]),
                opacity=None if rgba[3] == 255 else rgba[3] / 255,
                flat_shading=True,
                cast_shadow=False,
            )
        self._look_at_m = compute_look_at_m(snapshot)
        self._reset_cameras(snapshot)

    def _update_batch(self, shape: str, instances: list[Instance]) -> None:
        batch = self._batches[shape]
        batch.visible = bool(instances)
        if instances:
            _, positions_m, rotations, half_sizes_m, colours = map(
                np.array, zip(*instances, strict=True)
            )
            quaternions = np.empty((len(instances), 4))
            for quaternion, rotation in zip(quaternions, rotations.astype(float), strict=True):
                mujoco.mju_mat2Quat(quaternion, rotation.ravel())
            batch.batched_positions = positions_m
            batch.batched_wxyzs = quaternions.astype(np.float32)
            batch.batched_scales = half_sizes_m
            batch.batched_colors = (255 * colours**_SRGB_GAMMA).astype(np.uint8)

    def show_robot(self, snapshot: Snapshot, hits: Sequence[Hit]) -> None:
        """Draw the robot, its command and `hits`, and keep it near the centre of the view."""
        geoms = self._geoms
        geoms.ngeom = 0
        add_robot(geoms, snapshot)
        add_annotations(geoms, snapshot, hits)
        instances = [
            part for index in range(geoms.ngeom) for part in split_geom(geoms.geoms[index])
        ]
        offset_m = compute_look_at_m(snapshot) - self._look_at_m
        is_near = np.linalg.norm(offset_m) < _MAX_TRACKING_OFFSET_M
        self._look_at_m += offset_m * (_TRACKING_GAIN if is_near else 1)
        with self._server.atomic():
            self._world.position = -self._look_at_m
            for shape in UNIT_MESHES:
                self._update_batch(shape, [part for part in instances if part.shape == shape])
