"""Import pyrealsense2, which only the commands that use cameras need, and configure devices."""

import os
from contextlib import suppress

from omniloco_robot.common.schema import UserError

# Read on import, and forbids the library's uploads.
os.environ["RS2_RUM_CLOUD_ENABLED"] = "0"
try:
    import pyrealsense2 as rs
except ImportError as error:
    raise UserError(
        f"Cannot load pyrealsense2: {error}. It needs the system's libusb-1.0-0 and libudev1, "
        "and on a Jetson Python 3.10 for JetPack 6 or Python 3.12 for JetPack 7."
    ) from error

# The smallest mode with a D455's whole field of view; it also measures nearest.
COLUMNS = 480
ROWS = 270
# The frame period at 90 fps is 11,111 us, and an exposure close to it halves the frame rate.
MAX_EXPOSURE_US = 8500


def create_context() -> rs.context:
    """Return a context that does not search the network for cameras."""
    return rs.context({"dds": False})


def find_devices(context: rs.context) -> dict[str, rs.device]:
    """Return the connected devices by serial number."""
    devices = {}
    device_list = context.query_devices()
    for index in range(len(device_list)):
        # A device that is disconnecting, or that another process has claimed, must not hide others.
        with suppress(RuntimeError):
            device = device_list[index]
            devices[device.get_info(rs.camera_info.serial_number)] = device
    return devices


def limit_exposure(sensor: rs.sensor) -> None:
    """Keep the exposure within `MAX_EXPOSURE_US`, from the next start of the sensor's stream."""
    option = rs.option
    if sensor.supports(option.auto_exposure_limit):
        values = {
            option.enable_auto_exposure: 1,
            option.auto_exposure_limit: MAX_EXPOSURE_US,
            option.auto_exposure_limit_toggle: 1,
        }
    else:
        # Old firmware has no limit, so only a fixed exposure keeps the frame rate.
        values = {option.enable_auto_exposure: 0, option.exposure: MAX_EXPOSURE_US}
    for name, value in values.items():
        if sensor.supports(name):
            sensor.set_option(name, value)
