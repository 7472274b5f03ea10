#!/bin/bash
# With omniloco's environment active, and --out on shared storage:
#   sbatch cluster/slurm.sbatch train all --out /shared/runs/first
#   sbatch cluster/slurm.sbatch sweep experiments/terrain_mixes.toml --out /shared/runs/mixes
#SBATCH --job-name=omniloco
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=30
#SBATCH --mem-per-cpu=1G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

cores=$SLURM_CPUS_PER_TASK
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Jobs may share a node. Ray takes free ports for everything else.
port=$((20000 + SLURM_JOB_ID % 2500 * 4))
# On each node's own disk, and short, because Ray's sockets go there.
temporary_directory=/tmp/omniloco-$SLURM_JOB_ID

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 PYTHONUNBUFFERED=1
export DASHBOARD_METRIC_PORT=$((port + 2)) AUTOSCALER_METRIC_PORT=$((port + 3))
export XDG_CACHE_HOME=$temporary_directory/cache
export NUMBA_CACHE_DIR=$XDG_CACHE_HOME/numba

step=(srun --overlap --no-kill --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$cores")
node=(ray start --block --num-cpus="$cores" --min-worker-port=0 --max-worker-port=0
  --dashboard-agent-listen-port=0)

stop_ray() {
  trap - EXIT
  jobs -p | xargs --no-run-if-empty kill || true
  wait
  "${step[@]}" rm -rf "$temporary_directory" || true
}
trap stop_ray EXIT

"${step[@]}" mkdir -p -m 700 "$temporary_directory"
"${step[@]}" --nodes=1 --ntasks=1 --nodelist="$head" "${node[@]}" --head --port="$port" \
  --ray-client-server-port=$((port + 1)) --include-dashboard=false \
  --temp-dir="$temporary_directory" >/dev/null &
if ((worker_nodes = SLURM_JOB_NUM_NODES - 1)); then
  "${step[@]}" --nodes="$worker_nodes" --ntasks="$worker_nodes" --exclude="$head" "${node[@]}" \
    --address="$head:$port" >/dev/null &
fi

export RAY_ADDRESS=$head:$port
echo "Waiting up to five minutes for $SLURM_JOB_NUM_NODES Ray nodes."
timeout 300 python - $((SLURM_JOB_NUM_NODES * cores)) <<'PYTHON'
import sys, time, ray
ray.init(logging_level="ERROR")
while ray.available_resources().get("CPU", 0) < int(sys.argv[1]):
    time.sleep(1)
PYTHON

if ((${SLURM_RESTART_COUNT:-0})); then set -- "$@" --resume; fi
omniloco "$@" &
driver=$!
timed_out=0
trap 'timed_out=1; kill -TERM $driver' USR1
status=0
wait $driver || status=$?
if ((timed_out)); then
  # The signal ended the first wait, and the run is still saving.
  status=0
  wait $driver || status=$?
  if ((status > 128)); then
    stop_ray
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit $status
