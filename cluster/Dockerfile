# From the checkout's root: docker build --file cluster/Dockerfile --tag omniloco .
FROM python:3.11-slim-bookworm

# OSMesa renders video. Ray's launcher needs ssh and rsync, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libosmesa6 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# For a GPU learner, pass the index of a CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt ./
RUN pip install --no-cache-dir --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY omniloco_ray omniloco_ray
COPY robot robot
RUN pip install --no-cache-dir --constraint constraints.txt .

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
WORKDIR /root
