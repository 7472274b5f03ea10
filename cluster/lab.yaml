# Four lab machines of 30 cores, for `ray up`. Each needs Docker, the image, and /shared mounted.
# Put in your own addresses, user and key.
cluster_name: omniloco
provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3, 192.0.2.4]
auth:
  ssh_user: lab
  ssh_private_key: ~/.ssh/id_ed25519
# `ray up` makes ~/.ray/auth_token if there is none, and copies it to every machine.
auth_mode: token
min_workers: 3
max_workers: 3

docker:
  image: omniloco
  container_name: omniloco
  pull_before_run: false
  run_options:
    - --volume /shared:/shared
    - --ulimit nofile=65536:65536
    # Ray selects NVIDIA's container runtime where it is installed, which reads these two.
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --env NVIDIA_DRIVER_CAPABILITIES=compute,utility

# These run inside the container, so `ray stop` ends nobody else's processes.
head_start_ray_commands:
  - ray stop
  # Autoscaler v2 counts the head towards min_workers, and would leave one machine unused.
  - >-
    RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --num-cpus=30 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --num-cpus=30
