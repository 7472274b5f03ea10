"""Render the clips of an evaluation's report."""

from collections.abc import Mapping
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from rich.progress import track

from omniloco_ray.evaluation.failures import CLIP_DURATION_S
from omniloco_ray.evaluation.jobs import Job
from omniloco_ray.evaluation.report import Episodes, Report
from omniloco_ray.rendering.episode_video import write_episode_video
from omniloco_robot.common.console import console
from omniloco_robot.common.schema import UserError

_CLIP_SIZE = (384, 216)


def add_failure_clips(
    report: Report, jobs: Mapping[tuple[str, str], list[Job]], episodes: Episodes
) -> None:
    """Add a clip of each fall in `report.failures`, or one line on why clips are missing."""
    if not report.failures:
        return
    # Repeating an episode that timed out takes as long as its whole batch did.
    falls = [(index, entry) for index, entry in enumerate(report.failures) if entry.has_fallen]
    clips = {}
    note = ""
    try:
        with TemporaryDirectory() as directory:
            path = Path(directory) / "clip.mp4"
            for index, fall in track(falls, "Rendering clips", console=console, transient=True):
                key = fall.policy_name, fall.task_name
                caption = " on ".join(PurePath(name).name for name in key)
                write_episode_video(
                    path,
                    jobs[key],
                    episodes[key],
                    fall.episode_index,
                    caption,
                    CLIP_DURATION_S,
                    _CLIP_SIZE,
                )
                clips[index] = path.read_bytes()
    except Exception as error:
        # Graphics drivers and encoders raise unrelated types, and none of them affects the scores.
        reason = str(error) if isinstance(error, UserError) else repr(error)
        note = f"Clips are missing: {' '.join(reason.split())}"
        console.print(note, soft_wrap=True)
    report.add_clips(clips, note)
