"""`omniloco-robot calibrate`."""

import argparse

import numpy as np

from omniloco_robot.cli.settings import load_settings
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.console import console, print_table
from omniloco_robot.common.schema import UserError
from omniloco_robot.vision.calibration import CameraPose, compute_floor_depth_m, fit_floor
from omniloco_robot.vision.rig import CameraRig, open_rig

_FRAME_COUNT = 30
# Training moves each mount by 1 cm and 1 degree, and rotates each frame by half a degree more.
_HEIGHT_TOLERANCE_M = 0.015
_ANGLE_TOLERANCE_DEG = 1.5
_PREVIEW_SHAPE = 9, 32
_DEPTH_SYMBOLS = np.array(list(" 123456789abcdefghijklmnopqrstuvwxyz"))


def _measure_median_depth_m(rig: CameraRig) -> np.ndarray:
    rig.wait_for_first_frames()
    frames = []
    for _ in range(_FRAME_COUNT):
        rig.clock.wait(0.012)
        frames.append([camera.frame.depth_m for camera in rig.cameras.values()])
    return np.median(frames, axis=0)


def _format_depth(depth_m: np.ndarray) -> list[str]:
    rows, columns = (
        ((np.arange(preview_size) + 0.5) * size / preview_size).astype(int)
        for preview_size, size in zip(_PREVIEW_SHAPE, depth_m.shape, strict=True)
    )
    symbol_indices = (
        np.rint(10 * depth_m[np.ix_(rows, columns)]).astype(int).clip(0, len(_DEPTH_SYMBOLS) - 1)
    )
    return ["".join(line) for line in _DEPTH_SYMBOLS[symbol_indices]]


def _print_comparison(mount: str, measured_m: np.ndarray, expected_m: np.ndarray) -> None:
    console.print(f"\n{f'{mount}: measured':<{_PREVIEW_SHAPE[1]}} | expected")
    for left, right in zip(_format_depth(measured_m), _format_depth(expected_m), strict=True):
        console.print(f"{left} | {right}")


def run(arguments: argparse.Namespace) -> int:
    """Print each camera's fitted and expected pose. Return 1 if any is out of tolerance."""
    pelvis_height_m = arguments.pelvis_height
    if pelvis_height_m is not None and not 0.3 <= pelvis_height_m <= 2:
        raise UserError(f"--pelvis-height must be from 0.3 to 2 m, got {pelvis_height_m}.")
    settings = load_settings(arguments.settings, vars(arguments))
    camera_settings = Bundle(arguments.bundle).cameras
    with open_rig(
        camera_settings, settings.clock, settings.cameras, settings.software_cameras
    ) as rig:
        depths_m = dict(zip(camera_settings.mounts, _measure_median_depth_m(rig), strict=True))
    fits = {
        mount: fit for mount in depths_m if (fit := fit_floor(depths_m[mount], camera_settings))
    }
    if not fits:
        raise UserError("No camera sees a flat floor. Hang the robot level over an empty one.")
    if pelvis_height_m is None:
        pelvis_height_m = np.median(
            [f.height_m - camera_settings.mounts[m].position_m[2] for m, f in fits.items()]
        )
    console.print("Depth in tenths of a metre, with a for 1.0 m. Blanks are holes.")
    rows = []
    for name, mount in camera_settings.mounts.items():
        expected = CameraPose(pelvis_height_m + mount.position_m[2], mount.pitch_down_deg)
        _print_comparison(name, depths_m[name], compute_floor_depth_m(expected, camera_settings))
        if not (fit := fits.get(name)):
            rows.append([name, "FAIL", "no flat floor", "", ""])
            continue
        angle_error_deg = max(abs(fit.pitch_down_deg - expected.pitch_down_deg), abs(fit.roll_deg))
        height_error_m = abs(fit.height_m - expected.height_m)
        rows.append(
            [
                name,
                "PASS"
                if height_error_m <= _HEIGHT_TOLERANCE_M and angle_error_deg <= _ANGLE_TOLERANCE_DEG
                else "FAIL",
                f"{fit.height_m:.3f} ({expected.height_m:.3f})",
                f"{fit.pitch_down_deg:.1f} ({expected.pitch_down_deg:.1f})",
                f"{fit.roll_deg:.1f} (0.0)",
            ]
        )
    print_table(
        "Mounts",
        f"Measured, and in brackets expected for a level pelvis at {pelvis_height_m:.3f} m. "
        f"They may differ by {_HEIGHT_TOLERANCE_M} m and {_ANGLE_TOLERANCE_DEG} degrees.",
        ["Camera", "", "Height, m", "Pitch down, degrees", "Roll, degrees"],
        rows,
        label_count=2,
    )
    return int(any(row[1] == "FAIL" for row in rows))
