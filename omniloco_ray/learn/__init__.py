"""Rollouts, PPO, DAgger and checkpoints. Nothing here imports Ray."""
