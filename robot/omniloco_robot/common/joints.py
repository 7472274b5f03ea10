"""Cassie's motors and measured joints. Every value is on the joint side of the gearbox.

Sources: the Oregon State Dynamic Robotics Laboratory's `roadrunner` and `cassie-mujoco-sim`.
"""

import numpy as np

SIDES = ("left", "right")
LEG_MOTORS = ("hip-roll", "hip-yaw", "hip-pitch", "knee", "foot")
LEG_PASSIVE_JOINTS = ("shin", "tarsus")
MOTORS = tuple(f"{side}-{name}" for side in SIDES for name in LEG_MOTORS)
PASSIVE_JOINTS = tuple(f"{side}-{name}" for side in SIDES for name in LEG_PASSIVE_JOINTS)

POLICY_HZ = 50
POLICY_STEP_S = 1 / POLICY_HZ
PD_HZ = 2000


def _tile_legs(*values: float) -> np.ndarray:
    return np.tile(np.array(values, dtype=np.float64), 2)


KP_NM_PER_RAD = _tile_legs(80, 80, 110, 110, 50)
KD_NM_S_PER_RAD = _tile_legs(8, 8, 10, 10, 5)
PEAK_TORQUE_NM = _tile_legs(112.5, 112.5, 195.2, 195.2, 45)
DRIVE_LIMIT_NM = _tile_legs(140.63, 140.63, 216.16, 216.16, 45.14)
NO_LOAD_SPEED_RAD_S = _tile_legs(12.147, 12.147, 8.508, 8.508, 11.519)

# The PD target is this pose plus the policy's action.
STANDING_MOTORS_RAD = _tile_legs(0.0045, 0, 0.4973, -1.1997, -1.5968)
STANDING_MOTORS_RAD[5:7] *= -1  # The right hip's roll and yaw mirror the left's.
STANDING_PASSIVE_RAD = _tile_legs(0, 1.4267)
WALKING_HEIGHT_M = 0.875

# Outside these ranges Agility's safety layer applies a restoring torque and attenuates commands.
FREE_LOW_RAD = _tile_legs(-0.111799, -0.233972, -0.722665, -2.572714, -2.293461)
FREE_HIGH_RAD = _tile_legs(0.199066, 0.233972, 1.246263, -0.883038, -0.760865)
FREE_LOW_RAD[5] = -FREE_HIGH_RAD[0]
FREE_HIGH_RAD[5] = -FREE_LOW_RAD[0]
FREE_PITCH_PLUS_KNEE_LOW_RAD = -2.356194
