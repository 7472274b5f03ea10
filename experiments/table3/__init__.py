"""The paper's Table III: ablations of the blind prior and of relabelling."""
