"""Patches of pyrealsense2 that a `sitecustomize` module installs in `vision` and its children."""

import json
import os
from pathlib import Path

os.environ["RS2_RUM_CLOUD_ENABLED"] = "0"
import pyrealsense2 as rs


def mock_disconnection(marker_path):
    """Once `marker_path` exists, the left camera is absent by the time its pipeline starts."""
    enable_device = rs.config.enable_device

    def enable_absent_device(config, serial):
        if serial == "left" and Path(marker_path).exists():
            Path(marker_path).write_text("blocking")
            serial = "absent"
        enable_device(config, serial)

    rs.config.enable_device = enable_absent_device


def record_exposure_options(log_path, defaults):
    """Give software sensors the options in `defaults`, and log them at each pipeline start."""
    add_sensor, start = rs.software_device.add_sensor, rs.pipeline.start

    def add_sensor_with_options(device, name):
        sensor = add_sensor(device, name)
        for option, default in defaults.items():
            limits = rs.option_range()
            limits.min, limits.max, limits.step, limits.default = 0, 165_000, 1, default
            sensor.add_option(getattr(rs.option, option), limits)
        return sensor

    def start_and_record(pipeline, config):
        profile = start(pipeline, config)
        sensor = profile.get_device().first_depth_sensor()
        values = {option: sensor.get_option(getattr(rs.option, option)) for option in defaults}
        with Path(log_path).open("a") as log:
            print(json.dumps(values), file=log)
        return profile

    rs.software_device.add_sensor, rs.pipeline.start = add_sensor_with_options, start_and_record
