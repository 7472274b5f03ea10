"""The Cassie runtime, and the definitions that it shares with training."""
