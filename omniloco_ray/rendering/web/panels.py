"""The page's read-only parts: the status, the list of hits, and the sensors' images."""

import html
from collections import Counter
from collections.abc import Sequence

import numpy as np
import viser

from omniloco_ray.rendering.hits import Hit
from omniloco_ray.rendering.sensor_images import (
    draw_depth_images,
    draw_height_map,
)
from omniloco_ray.rendering.snapshot import Snapshot

_LISTED_HIT_COUNT = 3
_MAP_WIDTH = 120
_PANEL_WIDTH = 230
# The images are sent at their own resolution, and the browser enlarges them.
_STYLE = """<style>
img[src^="blob:"] { width: 100%; max-height: 170px; object-fit: contain;
  image-rendering: pixelated }
.omniloco-text { padding: 0 0.75em 0.5em; font-size: 0.8em; white-space: pre-wrap;
  overflow-wrap: anywhere; font-variant-numeric: tabular-nums }
#omniloco-hits { min-height: 6.7em }
#omniloco-error { color: #ff7a66 }
</style>"""


class TextBlock:
    """Plain text in the page. File names and errors may contain markup, so it is escaped."""

    def __init__(self, gui: viser.GuiApi, name: str) -> None:
        self._name = name
        self._handle = gui.add_html("")

    def show_text(self, text: str) -> None:
        """Replace the text."""
        element = f'<div id="omniloco-{self._name}" class="omniloco-text">{html.escape(text)}</div>'
        self._handle.content = element if text else ""


def describe_hits(hits: Sequence[Hit]) -> str:
    """Return a line of counts, and a line for each of the latest hits."""
    counts = Counter(hit.part.split()[-1] for hit in hits)
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    latest = (f"{hit.time_s:.2f} s  {hit.part}" for hit in hits[-_LISTED_HIT_COUNT:][::-1])
    return "\n".join([f"Hits: {summary or 'none'}", *latest])


class SensorPanel:
    """The policy's depth images, and the height map."""

    def __init__(self, gui: viser.GuiApi) -> None:
        self._gui = gui
        gui.add_html(_STYLE)
        panel = gui.add_panel()
        self._tab = panel.add_tab("Sensors")
        panel.dock_left()
        panel.set_width(_PANEL_WIDTH)
        self._handles: dict[str, viser.GuiImageHandle] = {}

    def show_sensors(self, snapshot: Snapshot) -> None:
        """Show the policy's input. Unless that is a height map, add the exact one."""
        sensor_input = snapshot.sensor_input
        images = {}
        if sensor_input is not None and snapshot.has_depth_images:
            depth_images = draw_depth_images(sensor_input, snapshot.cameras.width)
            labels = (f"{name} depth" for name in snapshot.cameras.mounts)
            images = dict(zip(labels, depth_images, strict=True))
        if sensor_input is None or images:
            exact_map = draw_height_map(snapshot.height_map_m, _MAP_WIDTH)
            images["height map (not an input)"] = exact_map
        else:
            images["height map"] = draw_height_map(sensor_input, _MAP_WIDTH)
        if list(images) != list(self._handles):
            while self._handles:
                self._handles.popitem()[1].remove()
        for label, image in images.items():
            if label in self._handles:
                self._handles[label].image = np.asarray(image)
            else:
                with self._tab:
                    handle = self._gui.add_image(np.asarray(image), label=label, format="png")
                self._handles[label] = handle
