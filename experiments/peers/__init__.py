"""Other trainers. Each has `train(seed, policy_path)` and `load_controller(path, num_envs)`."""
