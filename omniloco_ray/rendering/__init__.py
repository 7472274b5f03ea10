"""Scenes, videos and viewers."""
