"""Contact impulses with Coulomb friction, by projected Gauss-Seidel, for a block of robots."""

import math

from omniloco_ray.sim.kernels import Record, device_function, inline_function, model
from omniloco_ray.sim.kernels.dynamics import whiten_vector
from omniloco_ray.sim.kernels.simd import is_any_lane_set, where
from omniloco_ray.sim.kernels.vectors import (
    Vec,
    cross,
    dot,
    load,
    load_axes,
    store,
    subtract,
    to_local,
)

_MAX_SWEEPS = 20
_TOLERANCE_N_S = 0.003


@inline_function
def _is_moved_by(body: float, dof: int) -> float:
    """Return 1 if a coordinate moves a body, else 0. Nothing moves body -1, the terrain."""
    return (body >= model.first_moved_body[dof]) & (body <= model.last_moved_body[dof])


@inline_function
def _prepare_contact(workspace: Record, contact: int) -> None:
    """Fill a contact's whitened Jacobian, and its velocity change per unit of its own impulse."""
    # A lane with fewer contacts than the others gets zero rows, which give no impulse.
    exists = workspace.contact_count > contact
    rows, bodies = workspace.contact_rows[contact], workspace.contact_bodies[contact]
    point, axes = load(workspace.contact_point[contact]), load_axes(workspace.contact_axes[contact])
    for dof in range(model.dof_count):
        moved = subtract(
            load(workspace.motion[dof, 1]), cross(point, load(workspace.motion[dof, 0]))
        )
        local = to_local(axes, moved)
        sign = _is_moved_by(bodies[0], dof) - _is_moved_by(bodies[1], dof)
        for axis in range(3):
            rows[axis, dof] = where(exists, sign * local[axis], 0.0)
    for axis in range(3):
        whiten_vector(workspace, rows[axis])
        workspace.contact_impulse[contact, axis] = 0
        workspace.contact_velocity[contact, axis] = where(
            exists, workspace.contact_velocity[contact, axis], 0.0
        )
        for other in range(axis + 1):
            total = 1e-6 if other == axis else 0.0
            for dof in range(model.dof_count):
                total += rows[axis, dof] * rows[other, dof]
            workspace.contact_response[contact, axis, other] = total


@inline_function
def _solve_contact(workspace: Record, contact: int, velocity: Vec, friction: float) -> Vec:
    """Return the impulse that best satisfies one contact, with the other impulses fixed."""
    response, old = workspace.contact_response[contact], load(workspace.contact_impulse[contact])
    normal = max(old[0] - velocity[0] / response[0, 0], 0.0)
    slip_a = velocity[1] + response[1, 0] * (normal - old[0])
    slip_b = velocity[2] + response[2, 0] * (normal - old[0])
    aa, ab, bb = response[1, 1], response[2, 1], response[2, 2]
    static_a = old[1] - (bb * slip_a - ab * slip_b) / (aa * bb - ab * ab)
    static_b = old[2] - (aa * slip_b - ab * slip_a) / (aa * bb - ab * ab)
    limit = friction * normal
    slides = static_a * static_a + static_b * static_b > limit * limit
    # One step size for both tangents makes sliding friction oppose the slip.
    a, b = old[1] - slip_a / max(aa, bb), old[2] - slip_b / max(aa, bb)
    fraction = min(limit / math.sqrt(a * a + b * b + 1e-20), 1.0)
    return normal, where(slides, a * fraction, static_a), where(slides, b * fraction, static_b)


@device_function
def apply_impulses(workspace: Record, friction: float) -> None:
    """Add the contacts' impulses to `workspace.force`, which holds the whitened velocity change."""
    count = 0
    while is_any_lane_set(workspace.contact_count > count):
        _prepare_contact(workspace, count)
        count += 1
    # Each lane has its own convergence test, so the other lanes cannot affect its result.
    unconverged = workspace.contact_count > 0
    for _ in range(_MAX_SWEEPS):
        largest_change = 0.0
        for contact in range(count):
            rows, old = workspace.contact_rows[contact], load(workspace.contact_impulse[contact])
            normal, a, b = load(workspace.contact_velocity[contact])
            for dof in range(model.dof_count):
                normal += rows[0, dof] * workspace.force[dof]
                a += rows[1, dof] * workspace.force[dof]
                b += rows[2, dof] * workspace.force[dof]
            normal, a, b = _solve_contact(workspace, contact, (normal, a, b), friction)
            new = (
                where(unconverged, normal, old[0]),
                where(unconverged, a, old[1]),
                where(unconverged, b, old[2]),
            )
            store(workspace.contact_impulse[contact], new)
            change = subtract(new, old)
            for dof in range(model.dof_count):
                workspace.force[dof] += dot(change, (rows[0, dof], rows[1, dof], rows[2, dof]))
            largest_change = max(largest_change, dot(change, change))
        unconverged = unconverged & (largest_change > _TOLERANCE_N_S**2)
        if not is_any_lane_set(unconverged):
            break
