"""The environment: robot, terrain, physics, sensors, commands and rewards. It imports no torch."""
