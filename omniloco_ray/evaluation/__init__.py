"""The evaluation protocol, its scores and its report."""
