"""The annotations of a video frame: a caption, the command, and the policy's sensor input."""

from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from omniloco_ray.rendering.sensor_images import draw_depth_images, draw_height_map
from omniloco_ray.rendering.snapshot import Snapshot

# The lengths below are pixels in a frame of this size, and scale with the frame.
_REFERENCE_SIZE = (960, 540)
_PANEL_WIDTH = 224
_MARGIN = 16
_LABEL_HEIGHT = 25
_MIN_FONT_SIZE = 8
_PRIMARY_COLOUR = "#f2f5f9"
_SECONDARY_COLOUR = "#a9b4c2"
_BACKGROUND_COLOUR = "#1b222c"
_ERROR_COLOUR = "#ff7a66"
_FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts" / "ttf"


class Overlay:
    """Composes video frames of `size` pixels. A blind policy has no sensor panel."""

    def __init__(self, first_snapshot: Snapshot, caption: str, size: tuple[int, int]) -> None:
        self._caption = caption
        self._size = width, height = size
        self._scale = min(width / _REFERENCE_SIZE[0], height / _REFERENCE_SIZE[1])
        self._bold_font = self._load_font("DejaVuSans-Bold.ttf", 17)
        self._regular_font = self._load_font("DejaVuSans.ttf", 13)
        self._mono_font = self._load_font("DejaVuSansMono.ttf", 14)
        has_panel = first_snapshot.sensor_input is not None
        self.scene_size = (width - has_panel * self._to_pixels(_PANEL_WIDTH), height)
        """The width and the height that the panel leaves for the scene."""

    def _to_pixels(self, length: float) -> int:
        return round(length * self._scale)

    def _load_font(self, file_name: str, size: int) -> ImageFont.FreeTypeFont:
        pixel_size = max(self._to_pixels(size), _MIN_FONT_SIZE)
        return ImageFont.truetype(_FONT_DIRECTORY / file_name, pixel_size)

    def _draw_sensor_images(self, snapshot: Snapshot) -> list[tuple[str, Image.Image]]:
        """Return the label and image of the height map, or of each camera."""
        sensor_input = snapshot.sensor_input
        width = self._to_pixels(_PANEL_WIDTH - 2 * _MARGIN)
        if sensor_input is None:
            return []
        if not snapshot.has_depth_images:
            return [("height map, 3 x 2 m", draw_height_map(sensor_input, width))]
        camera_count, row_count, column_count = sensor_input.shape
        row_height = (self._size[1] - self._to_pixels(_MARGIN)) // camera_count
        max_width = (row_height - self._to_pixels(_LABEL_HEIGHT)) * column_count // row_count
        images = draw_depth_images(sensor_input, max(1, min(width, max_width)))
        labels = (f"{name} depth" for name in snapshot.cameras.mounts)
        return list(zip(labels, images, strict=True))

    def compose_frame(self, scene: Image.Image, snapshot: Snapshot) -> Image.Image:
        """Annotate the image `scene`, and append the panel on its right."""
        width, height = self.scene_size
        margin = self._to_pixels(_MARGIN)
        bar_y, caption_y, command_y = (height - self._to_pixels(y) for y in (62, 38, 13))
        frame = Image.new("RGB", self._size, _BACKGROUND_COLOUR)
        frame.paste(scene)
        draw = ImageDraw.Draw(frame, "RGBA")
        draw.rectangle((0, bar_y, width, height), fill=f"{_BACKGROUND_COLOUR}d8")
        draw.text((margin, caption_y), self._caption, _PRIMARY_COLOUR, self._bold_font, "ls")
        command = snapshot.describe_command()
        draw.text((margin, command_y), command, _SECONDARY_COLOUR, self._mono_font, "ls")
        colour = _ERROR_COLOUR if snapshot.has_fallen else _SECONDARY_COLOUR
        status = snapshot.describe_status()
        draw.text((width - margin, caption_y), status, colour, self._mono_font, "rs")
        top = self._to_pixels(4)
        for label, image in self._draw_sensor_images(snapshot):
            top += self._to_pixels(_LABEL_HEIGHT)
            baseline = (width + margin, top - self._to_pixels(6))
            draw.text(baseline, label, _SECONDARY_COLOUR, self._regular_font, "ls")
            frame.paste(image, (width + margin, top))
            top += image.height
        return frame
