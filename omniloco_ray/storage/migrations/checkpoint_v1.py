"""Checkpoint format 1 to 2: record bytes and flat vectors become named fields."""

from omniloco_ray.storage.files import StateDict
from omniloco_ray.storage.migrations.checkpoint_v1_env import migrate_env, migrate_episode_states
from omniloco_ray.storage.migrations.checkpoint_v1_parameters import infer_stage, split_vectors
from omniloco_ray.storage.migrations.policy_v1 import ROBOT, SENSORS, migrate_policy, rename_keys

_HIDDEN_STATE_NAMES = {"own": "policy", "sightless": "zero_embedding"}


def _get_episode_steps(tree: StateDict) -> int:
    """Return `episode.steps` in the phase for which the workers were built."""
    initial_samples = tree["start"]["training"].get("samples", 0) if tree["start"] else 0
    steps: int = tree["settings"]["episode"]["steps"]
    for phase in tree["settings"].get("phases", ()):
        if phase["from_samples"] <= initial_samples + tree["counters"]["samples"]:
            steps = phase.get("episode", {}).get("steps", steps)
    return steps


def _migrate_rewinder(retries: StateDict) -> StateDict:
    past = retries["past"]
    hidden_states = {name: past[f"memory of {name}"] for name in ("own", "mirrored")}
    return {
        "episode_history": migrate_episode_states(past),
        "hidden_state_history": rename_keys(hidden_states, **_HIDDEN_STATE_NAMES),
        "remaining_retries": retries["tries_left"],
        "end_steps": retries["until_step"],
    }


def _migrate_worker(worker: StateDict, episode_steps: int) -> StateDict:
    return {
        "env": migrate_env(worker["world"], episode_steps),
        "hidden_states": rename_keys(worker["memory"], **_HIDDEN_STATE_NAMES),
        "first_episode_limits": worker["cut"],
        "elapsed_steps": worker["age_steps"],
        "rewinder": _migrate_rewinder(worker["retries"]) if worker.get("retries") else None,
    }


def _migrate_replay(replay: StateDict) -> StateDict:
    chunks = rename_keys(
        replay["chunks"],
        frames="encoder_input",
        memory="hidden_state",
        teacher_memory="teacher_hidden_state",
    )
    return {"added_count": replay["added"], "chunks": chunks}


def migrate_checkpoint(tree: StateDict) -> StateDict:
    """Convert a format 1 checkpoint."""
    settings = tree["settings"]
    stage = infer_stage(tree, settings)
    learner = tree["learner"] | split_vectors(tree["learner"], settings, stage)
    if "replay" in learner:
        learner["replay"] = _migrate_replay(learner["replay"])
    return rename_keys(tree, recent="episode_totals") | {
        "algorithm": "dagger" if stage == "student" else "ppo",
        "sensor": SENSORS[stage],
        "robot": ROBOT,
        "learner": learner,
        "workers": {
            worker_id: _migrate_worker(worker, _get_episode_steps(tree))
            for worker_id, worker in tree["workers"].items()
        },
        "parent": tree["parent"] and migrate_policy(tree["parent"]),
        "start": tree["start"] and migrate_policy(tree["start"]),
    }
