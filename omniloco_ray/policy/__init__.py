"""The networks, their encoders and mirror symmetry, policy files and export."""
