"""A clip of one episode of an evaluation. Importing this module does not load MuJoCo."""

from collections.abc import Sequence
from pathlib import Path

from omniloco_ray.evaluation.jobs import Job
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.rendering.recording import record_episode
from omniloco_ray.sim.graphics import use_offscreen_backend


def write_episode_video(
    path: Path,
    jobs: Sequence[Job],
    records: Sequence[EpisodeRecord],
    episode_index: int,
    caption: str,
    last_s: float | None = None,
    size: tuple[int, int] = (480, 270),
) -> None:
    """Write an episode of the cell whose `jobs` returned `records`, or its last `last_s` seconds.

    `size` is the width and the height in pixels.
    """
    use_offscreen_backend()
    # Imported here because it imports MuJoCo, which fixes the backend.
    from omniloco_ray.rendering.video import render_frames, write_video

    recording = record_episode(jobs, records, episode_index)
    write_video(
        path, render_frames(recording.terrain, recording.select_last(last_s), caption, size)
    )
