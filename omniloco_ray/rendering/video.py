"""Write snapshots as MP4 or GIF. Software rendering needs neither a display nor a GPU."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import av
from PIL import Image

from omniloco_ray.rendering.hits import HitLog
from omniloco_ray.rendering.overlay import Overlay
from omniloco_ray.rendering.renderer import SceneRenderer
from omniloco_ray.rendering.snapshot import Snapshot
from omniloco_ray.rendering.views import VIEWS, View
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.storage.files import write_atomically
from omniloco_robot.common.joints import POLICY_HZ

FRAME_HZ = 25


def render_frames(
    terrain: Terrain,
    snapshots: Iterable[Snapshot],
    caption: str | None,
    size: tuple[int, int],
    view: View = VIEWS["oblique"],
) -> Iterator[Image.Image]:
    """Yield frames of `size` pixels at `FRAME_HZ`, from a snapshot of each step.

    A fall's last frame is held for a second. Without a `caption`, nothing is annotated.
    """
    remaining = iter(snapshots)
    first = next(remaining)
    overlay = None if caption is None else Overlay(first, caption, size)
    scene_size = overlay.scene_size if overlay else size
    hit_log = HitLog(terrain)
    with closing(SceneRenderer(terrain, first, scene_size, view, bool(overlay))) as renderer:
        for snapshot in itertools.chain([first], remaining):
            hit_log.add_snapshot(snapshot)
            if snapshot.termination_reason or snapshot.step_count % (POLICY_HZ // FRAME_HZ) == 0:
                frame = Image.fromarray(renderer.render_frame(snapshot, hit_log.hits))
                if overlay:
                    frame = overlay.compose_frame(frame, snapshot)
                yield from [frame] * (1 + FRAME_HZ * snapshot.has_fallen)


def _write_mp4(path: Path, first: Image.Image, remaining: Iterable[Image.Image]) -> None:
    with av.open(path, "w", format="mp4", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", FRAME_HZ, {"crf": "20", "preset": "fast"})
        stream.width, stream.height = first.size
        stream.pix_fmt = "yuv420p"
        for frame in itertools.chain([first], remaining):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _write_gif(path: Path, first: Image.Image, remaining: Iterable[Image.Image]) -> None:
    def quantise_frame(frame: Image.Image) -> Image.Image:
        return frame.quantize(256, Image.Quantize.FASTOCTREE)

    others = map(quantise_frame, remaining)
    quantise_frame(first).save(
        path, "GIF", save_all=True, append_images=others, duration=1000 // FRAME_HZ, loop=0
    )


def write_video(path: Path, frames: Iterable[Image.Image]) -> None:
    """Write `frames` atomically: as GIF if `path` ends in .gif, otherwise as MP4."""
    write_frames = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    remaining = iter(frames)
    with write_atomically(path) as temporary_path:
        write_frames(temporary_path, next(remaining), remaining)
