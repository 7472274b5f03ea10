"""Reward terms that inject faults: a NaN reward, a slow worker, or a crash during an update."""

import os
import signal
import time
from pathlib import Path

import numpy as np

from omniloco_ray.learn.optimiser import Optimiser

_original_step = Optimiser.step


def _is_requested(fault):
    """A test requests a fault by creating the file ~/FAULT-PID."""
    return (Path.home() / f"{fault}-{os.getpid()}").exists()


def _step_or_crash(*arguments):
    if _is_requested("crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    _original_step(*arguments)


def return_nan(state):
    """Return NaN for every environment."""
    return np.full(len(state.gait), np.nan)


def inject_faults(state):
    """Return zero, and apply the faults requested for this process."""
    Optimiser.step = _step_or_crash
    if _is_requested("delay"):
        time.sleep(0.5)
    return np.zeros(len(state.gait))
