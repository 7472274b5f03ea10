"""Wall-clock time from launch to a walking policy: `omniloco train` against other trainers.

python -m experiments.race --out DIR
"""

import argparse
import importlib
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from experiments.peers.task import SAVE_INTERVAL_S
from omniloco_ray.cli.arguments import ExtendList
from omniloco_ray.distributed.pool import open_pool
from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.episodes import EpisodeRecord, make_controller, run_episodes
from omniloco_ray.evaluation.statistics import summarise_episodes
from omniloco_ray.policy.files import POLICY_FILE, load_policy
from omniloco_ray.process import configure_single_core
from omniloco_ray.sim.settings import Simulator
from omniloco_ray.sim.vec_env import LocomotionVecEnv
from omniloco_ray.storage.files import write_json
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.console import console, print_table
from omniloco_robot.common.schema import expand_user_path

RUNNERS = ("omniloco", "rsl", "rllib")
_MIN_SUCCESS = 0.95
_MIN_PROGRESS = 0.8
_EPISODE_COUNT = 100
# A policy further than this below a threshold in the fast simulator skips the reference one.
_SCREENING_MARGIN = 0.02


def _build_command(runner: str, seed: int, directory: Path) -> list[str]:
    if runner == "omniloco":
        flags = [
            "--seed",
            str(seed),
            "--checkpoint-s",
            str(SAVE_INTERVAL_S),
            "--out",
            str(directory),
        ]
        return [sys.executable, "-m", "omniloco_ray", "train", "blind", *flags]
    script = (
        f"import pathlib, sys; from experiments.peers.{runner} import train; "
        "train(int(sys.argv[1]), pathlib.Path(sys.argv[2]))"
    )
    return [sys.executable, "-c", script, str(seed), str(directory / "blind" / POLICY_FILE)]


def _train_with_snapshots(runner: str, seed: int, directory: Path, duration_s: float) -> None:
    """Train for `duration_s`, copying each saved policy to a file named by the elapsed seconds."""
    policy_path = directory / "blind" / POLICY_FILE
    copied_mtime = 0.0
    policy_path.parent.mkdir(parents=True)
    with (directory / "log.txt").open("w") as log:
        start_time_s = time.monotonic()
        process = subprocess.Popen(_build_command(runner, seed, directory), stdout=log, stderr=log)
        try:
            while (elapsed_s := time.monotonic() - start_time_s) < duration_s:
                if process.poll() is not None:
                    raise SystemExit(f"{runner} stopped early. See {log.name}.")
                if policy_path.exists() and (mtime := policy_path.stat().st_mtime) > copied_mtime:
                    copied_mtime = mtime
                    shutil.copy(policy_path, directory / f"{elapsed_s:06.0f}.safetensors")
                time.sleep(0.25)
        finally:
            process.terminate()
            process.wait()


def _run_flat_episodes(runner: str, path: Path, simulator: Simulator) -> list[EpisodeRecord]:
    if runner == "omniloco":
        controller = make_controller(load_policy(str(path)), _EPISODE_COUNT)
    else:
        peer = importlib.import_module(f"experiments.peers.{runner}")
        controller = peer.load_controller(path, _EPISODE_COUNT)
    settings = protocol.build_env_settings(CameraSettings())
    seed = protocol.derive_seed(0, "flat")
    env = LocomotionVecEnv(
        settings, _EPISODE_COUNT, seed, simulator, protocol.make_scenarios("flat")
    )
    return run_episodes(env, controller)


def _evaluate_run(output_directory: Path, run: tuple[str, int]) -> dict[str, Any]:
    """Return the result of the first saved policy that meets both thresholds, or of the last."""
    configure_single_core()
    runner, seed = run
    result: dict[str, Any] = {"runner": runner, "seed": seed, "walks": False}
    checks: tuple[tuple[Simulator, float], ...] = (("fast", _SCREENING_MARGIN), ("reference", 0))
    for path in sorted((output_directory / f"{runner}-{seed}").glob("*.safetensors")):
        for simulator, margin in checks:
            metrics = summarise_episodes("flat", _run_flat_episodes(runner, path, simulator))
            success, progress = metrics["success"], metrics["progress"]
            result |= {"seconds": int(path.stem), "success": success, "progress": progress}
            result["simulator"] = simulator
            if success < _MIN_SUCCESS - margin or progress < _MIN_PROGRESS - margin:
                break
        else:
            return result | {"walks": True}
    return result


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of this experiment's flags."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=expand_user_path, required=True, help="existing runs are kept"
    )
    parser.add_argument("--runners", nargs="+", action=ExtendList, choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--seeds", nargs="+", action=ExtendList, type=int, default=[101, 102, 103])
    parser.add_argument(
        "--minutes", type=float, default=5, help="for omniloco; peers get twice that"
    )
    return parser


def main() -> None:
    """Train the missing runs one at a time, then evaluate all of them."""
    arguments = make_parser().parse_args()
    output_directory = arguments.out.resolve()
    runs = [(runner, seed) for seed in arguments.seeds for runner in arguments.runners]
    for runner, seed in runs:
        if not (directory := output_directory / f"{runner}-{seed}").exists():
            console.print(f"Training {runner}, seed {seed}")
            # Renamed when complete, so that an interrupted run is never evaluated.
            partial_directory = directory.with_suffix(".partial")
            shutil.rmtree(partial_directory, ignore_errors=True)
            _train_with_snapshots(
                runner,
                seed,
                partial_directory,
                arguments.minutes * (60 if runner == "omniloco" else 120),
            )
            partial_directory.rename(directory)
    with open_pool(None) as pool:
        results = [
            result
            for _, result in sorted(
                pool.map_unordered(partial(_evaluate_run, output_directory), runs)
            )
        ]
    write_json(output_directory / "results.json", results)
    note = (
        f"{_MIN_SUCCESS:.0%} success and {_MIN_PROGRESS:.0%} progress on flat "
        "in the reference simulator."
    )
    rows = [
        [
            f"{result['runner']}, seed {result['seed']}",
            f"{result['seconds']}" if result["walks"] else f"over {result['seconds']}",
            f"{result['success']:.0%}",
            f"{result['progress']:.0%}",
            result["simulator"],
        ]
        for result in results
    ]
    print_table("Time to walk", note, ["Run", "Seconds", "Success", "Progress", "Simulator"], rows)


if __name__ == "__main__":
    main()
