"""Sweeps over training settings, without the Ray Tune that runs them."""
