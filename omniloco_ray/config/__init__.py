"""Training settings, and how presets, files and flags combine into them."""
