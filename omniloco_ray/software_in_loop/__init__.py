"""A simulated Cassie behind the real one's protocol."""
