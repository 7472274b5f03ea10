"""Project the teacher's speed on a cluster from costs measured on this machine."""
