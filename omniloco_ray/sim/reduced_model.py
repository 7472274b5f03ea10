"""The fast simulator's robot: a floating base and a tree of hinges, as tables for the kernels.

Links with a `host` are welded to it in the standing pose, which removes closed chains. The robot's
kernel hooks supply the forces that those chains transmitted.
"""

from functools import cache

import numpy as np

from omniloco_ray.robots.model import (
    CASSIE_MIN_HEADROOM_M,
    Frame,
    Link,
    RobotModel,
    Vector,
    compute_standing_frames,
)

GRAVITY_M_S2 = 9.81
BASE_DOF_COUNT = 6


def _pad_rows(rows: list[list[int]]) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([row + row[-1:] * (width - len(row)) for row in rows], np.int64)


class ReducedModel:
    """Constants that kernels read as `model.<name>`.

    Body 0 is the base. Joint j moves body j + 1, and is entry j + 6 of a velocity vector.
    """

    def __init__(self, robot: RobotModel) -> None:
        self.robot = robot
        self.body_names = [link.name for link in robot.links if not link.host]
        self.joint_names = self.body_names[1:]
        self._standing_frames = compute_standing_frames(robot.links)
        self._add_joints()
        self._add_tree()
        self._add_links()
        self._add_motors()
        self._add_capsules()
        self._add_feet()

    def get_host_index(self, link: str) -> int:
        """Return the index of the body that carries `link`."""
        return self.body_names.index(self.robot.links_by_name[link].host or link)

    def compute_frame_in_host(self, link: str) -> Frame:
        """Return the origin and rotation of `link` in the frame of the body that carries it."""
        origin, rotation = self._standing_frames[link]
        host = self.body_names[self.get_host_index(link)]
        host_origin, host_rotation = self._standing_frames[host]
        return host_rotation.T @ (origin - host_origin), host_rotation.T @ rotation

    def compute_point_in_host(self, link: str, point_m: Vector) -> np.ndarray:
        """Return a point of `link` in the frame of the body that carries it."""
        origin, rotation = self.compute_frame_in_host(link)
        return origin + rotation @ point_m

    def _compute_joint_frame(self, link: Link) -> Frame:
        """Return the frame of `link` at zero angle, in the body that carries its parent."""
        if not self.robot.links_by_name[link.parent].host:
            return np.array(link.position_m, float), link.compute_rotation(0)
        origin, rotation = self.compute_frame_in_host(link.parent)
        return origin + rotation @ link.position_m, rotation @ link.compute_rotation(0)

    def _add_joints(self) -> None:
        links = [self.robot.links_by_name[name] for name in self.joint_names]
        self.joint_count, self.body_count = len(links), len(links) + 1
        self.dof_count = BASE_DOF_COUNT + len(links)
        self.standing_height_m = self.robot.standing_height_m
        self.typical_height_m = self.robot.typical_height_m
        self.terrain_scale = self.robot.terrain_scale
        self.headroom_scale = self.robot.min_headroom_m / CASSIE_MIN_HEADROOM_M
        self.parent_body = np.array([self.get_host_index(link.parent) for link in links])
        frames = [self._compute_joint_frame(link) for link in links]
        self.joint_position_m = np.array([origin for origin, _ in frames])
        # (joints, 3, 3): rows are the link's axes in its parent at zero angle.
        self.joint_axes = np.array([rotation.T for _, rotation in frames])
        self.joint_range_rad = np.radians([link.range_deg or (-np.inf, np.inf) for link in links])
        self.standing_rad = np.array([link.standing_rad for link in links], float)
        self.friction_nm = np.array([link.friction_nm for link in links], float)
        self.has_joint_friction = bool(self.friction_nm.any())
        self.armature_kg_m2 = np.array([link.armature_kg_m2 for link in links], float)
        for link in self.robot.links:
            if link.coupled_joint:
                children = [child for child in self.robot.links if child.parent == link.name]
                orbit = sum(c.mass_kg * np.hypot(*c.position_m[:2]) ** 2 for c in children)
                joint = self.joint_names.index(link.coupled_joint)
                self.armature_kg_m2[joint] += link.inertia_kg_m2[2] + orbit

    def _add_tree(self) -> None:
        # For each degree of freedom, those of the joints between it and the base, ascending.
        ancestors: list[list[int]] = [[] for _ in range(BASE_DOF_COUNT)]
        for parent in self.parent_body.tolist():
            parent_dof = BASE_DOF_COUNT - 1 + parent
            ancestors.append([*ancestors[parent_dof], parent_dof] if parent else [])
        self.ancestor_count = np.array([len(row) for row in ancestors])
        self.ancestor_dofs = _pad_rows([[*row, dof] for dof, row in enumerate(ancestors)])
        """(dofs, depth) each row's ancestors, then the degree of freedom itself."""
        sizes = [1 + sum(dof in row for row in ancestors) for dof in range(self.dof_count)]
        # Bodies are in depth-first order, so a degree of freedom moves a contiguous range.
        self.first_moved_body = np.maximum(np.arange(self.dof_count) - BASE_DOF_COUNT + 1, 0)
        self.last_moved_body = self.first_moved_body + sizes - 1
        self.last_moved_body[:BASE_DOF_COUNT] = self.joint_count
        joints = np.arange(self.joint_count)
        self.post_order_joints = np.lexsort((-joints, self.last_moved_body[BASE_DOF_COUNT:]))

    def _add_links(self) -> None:
        links = self.robot.links
        origins, rotations = map(
            np.array, zip(*(self.compute_frame_in_host(link.name) for link in links), strict=True)
        )
        self.link_count = len(links)
        self.link_host = np.array([self.get_host_index(link.name) for link in links])
        self.link_origin_m, self.link_axes = origins, rotations.transpose(0, 2, 1).copy()
        self.link_mass_kg = np.array([link.mass_kg for link in links], float)
        self.link_centre_m = np.array([link.centre_m for link in links], float)
        inertias = np.array([link.inertia_matrix for link in links])
        self.link_inertia_kg_m2 = rotations @ inertias @ self.link_axes
        """(links, 3, 3) in the axes of the host."""
        self.link_damping_nm_s = np.array([link.damping_nm_s for link in links], float)
        self.link_stiffness_nm = np.array([link.stiffness_nm for link in links], float)
        damped = [link.coupled_joint or link.name for link in links]
        self.link_damped_joint = np.array(
            [self.joint_names.index(name) if name in self.joint_names else -1 for name in damped]
        )
        """(links,) the joint on which each link's damping acts, or -1."""
        self.rounded_base_mass_kg = float(round(links[0].mass_kg))

    def _add_motors(self) -> None:
        motors, passive = self.robot.motors, self.robot.passive_joints
        self.motor_count = len(motors)
        self.motor_joints = np.array([self.joint_names.index(motor.joint) for motor in motors])
        self.passive_joints = np.array([self.joint_names.index(name) for name in passive], np.int64)
        self.kp_nm_per_rad = np.array([motor.kp_nm_per_rad for motor in motors], float)
        self.kd_nm_s_per_rad = np.array([motor.kd_nm_s_per_rad for motor in motors], float)
        self.peak_torque_nm = np.array([motor.peak_torque_nm for motor in motors], float)
        self.drive_limit_nm = np.array([motor.drive_limit_nm for motor in motors], float)
        self.no_load_speed_rad_s = np.array([motor.no_load_speed_rad_s for motor in motors], float)
        self.soft_limits_rad = np.array([motor.soft_limits_rad for motor in motors], float)

    def _add_capsules(self) -> None:
        colliding = self.robot.capsules
        soles = [foot.sole for foot in self.robot.feet if foot.sole not in colliding]
        self._segments = capsules = [*colliding, *soles]
        self.capsule_links = [capsule.link for capsule in capsules]
        self.capsule_count, self.segment_count = len(colliding), len(capsules)
        """The segments are the capsules, and then the soles that serve only measurements."""
        self.capsule_radius_m = np.array([capsule.radius_m for capsule in capsules], float)
        self.capsule_end_count = np.array([1 + (c.start_m != c.end_m) for c in colliding])
        """1 for a sphere, which would otherwise make each contact twice."""
        self.capsule_host = np.array([self.get_host_index(link) for link in self.capsule_links])
        self.capsule_side = np.array([capsule.side for capsule in colliding])
        self.capsule_class = np.array([int(capsule.contact_class) for capsule in colliding])
        self.occluding_capsules: np.ndarray = np.flatnonzero(
            [capsule.occludes_cameras for capsule in colliding]
        )
        can_touch = np.array([capsule.collides_with_other_leg for capsule in colliding])
        self.self_colliding_capsules = _pad_rows(
            [np.flatnonzero(can_touch & (self.capsule_side == side)).tolist() for side in (0, 1)]
        )
        """(2, n) each leg's capsules that can touch the other leg."""
        # An end of a capsule is a point on one body, plus a shift in the capsule's host.
        self.end_body = np.repeat(self.capsule_host[:, None], 2, axis=1)
        self.end_point_m = np.array(
            [
                [self.compute_point_in_host(c.link, p) for p in (c.start_m, c.end_m)]
                for c in capsules
            ]
        )
        self.end_shift_m = np.zeros_like(self.end_point_m)
        for closure in self.robot.loop_closures:
            index = self.capsule_links.index(closure.rod)
            rod = self.robot.links_by_name[closure.rod]
            span_m = self.end_point_m[index, 1] - self.end_point_m[index, 0]
            self.end_body[index] = self.get_host_index(closure.link)
            self.end_point_m[index] = self.compute_point_in_host(closure.link, closure.anchor_m)
            if rod.parent in self.body_names:
                self.end_body[index, 0] = self.get_host_index(rod.parent)
                self.end_point_m[index, 0] = rod.position_m
            else:
                # A rod on a welded crank stays parallel to its host.
                self.end_shift_m[index, 0] = -span_m

    def _add_feet(self) -> None:
        feet = self.robot.feet
        self.foot_capsules = np.array([self._segments.index(foot.sole) for foot in feet])
        self.rear_capsules = np.array([self._segments.index(foot.rear) for foot in feet])
        self.foot_roll_offset_rad = np.array([foot.roll_offset_rad for foot in feet], float)
        self.foot_roll_factors = np.array(
            [[dict(foot.roll_factors).get(name, 0) for name in self.joint_names] for foot in feet],
            float,
        )
        # A toe sensor covers the contacts whose outward direction lies in a cone of the foot frame.
        sensors_m = [self.compute_point_in_host(f.sole.link, f.toe_sensor.start_m) for f in feet]
        offsets_m = sensors_m - self.end_point_m[self.foot_capsules, 0]
        distances_m = np.linalg.norm(offsets_m, axis=1)
        radii_m = self.capsule_radius_m[self.foot_capsules]
        sensor_radii_m = np.array([foot.toe_sensor.radius_m for foot in feet])
        self.toe_direction = offsets_m / distances_m[:, None]
        self.toe_cone_cos = (radii_m**2 + distances_m**2 - sensor_radii_m**2) / (
            2 * radii_m * distances_m
        )


@cache
def get_reduced_model(robot: RobotModel) -> ReducedModel:
    """Return the reduced model of `robot`, which is built once."""
    return ReducedModel(robot)
