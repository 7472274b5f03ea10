"""The hooks of a robot without springs or a safety layer. Every hook module has these functions."""

from omniloco_ray.sim.kernels import Record, inline_function


@inline_function
def initialise_hook_fields(robot: Record, links: Record) -> None:
    """Set the robot's `hook_fields` from the link parameters drawn for a new episode."""


@inline_function
def add_spring_forces(robot: Record, workspace: Record, step_s: float) -> None:
    """Add passive forces to `workspace.force`, and their stabilising inertia to its `matrix`."""


@inline_function
def apply_safety_layer(workspace: Record) -> float:
    """Add protective torques to `motor_torque`; return the factor for the PD torques, 0 to 1."""
    return 1.0
