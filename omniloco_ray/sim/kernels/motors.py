"""From PD targets to joint torques, for both simulators."""

from omniloco_ray.sim.kernels import Record, device_function, hooks, inline_function, model
from omniloco_ray.sim.kernels.vectors import clamp
from omniloco_robot.common.joints import POLICY_STEP_S


@device_function
def compute_motor_torques(robot: Record, workspace: Record) -> None:
    """Fill `motor_torque` from `motor_target`, `motor_angle` and `motor_speed`.

    The order is the robot's: PD, safety layer, drive limit, torque-speed curve.
    """
    for motor in range(model.motor_count):
        workspace.motor_torque[motor] = 0.0
    authority = hooks.apply_safety_layer(workspace)
    robot.safety_cut = max(robot.safety_cut, 1.0 - authority)
    for motor in range(model.motor_count):
        speed = workspace.motor_speed[motor]
        error = workspace.motor_target[motor] - workspace.motor_angle[motor]
        pd_torque = model.kp_nm_per_rad[motor] * error - model.kd_nm_s_per_rad[motor] * speed
        available = clamp(2.0 * (1.0 - abs(speed) / model.no_load_speed_rad_s[motor]), 0.0, 1.0)
        limit = min(model.drive_limit_nm[motor], model.peak_torque_nm[motor] * available)
        torque = workspace.motor_torque[motor] + authority * pd_torque
        workspace.motor_torque[motor] = clamp(torque, -limit, limit)


@inline_function
def blend_targets(
    robot: Record, workspace: Record, substep: int, step_s: float, delay_s: float
) -> None:
    """Set `motor_target` to its mean over a substep; the new target applies after `delay_s`."""
    fraction = clamp(substep + 1 - delay_s / step_s, 0.0, 1.0)
    for motor in range(model.motor_count):
        previous = robot.previous_target[motor]
        workspace.motor_target[motor] = previous + fraction * (robot.target[motor] - previous)


@inline_function
def clear_motor_report(robot: Record) -> None:
    """Zero the totals that `report_torque` accumulates."""
    robot.work_j = robot.safety_cut = 0.0
    for motor in range(model.motor_count):
        robot.torque[motor] = robot.peak_torque[motor] = 0.0


@inline_function
def report_torque(robot: Record, motor: int, torque: float, speed: float, step_s: float) -> None:
    """Add one substep of a motor to the policy step's mean torque, peak torque and work."""
    robot.torque[motor] += torque * (step_s / POLICY_STEP_S)
    robot.peak_torque[motor] = max(robot.peak_torque[motor], abs(torque))
    robot.work_j += abs(torque * speed) * step_s
