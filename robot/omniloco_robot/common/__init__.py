"""What the runtime's packages share with each other and with training."""
