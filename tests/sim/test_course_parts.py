"""Height field files, in the forms that users save them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from omniloco_ray.sim.course_parts import HeightFieldFile
from omniloco_robot.common.schema import UserError

SAMPLES = np.array([[10, 60, 110], [210, 160, 35]], np.uint8)
GREY = Image.fromarray(SAMPLES)


def encode_image(image, image_format="PNG"):
    image.save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def encode_array(array, save=np.save):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def encode_raw_png(width, height, bit_depth=8, colour_type=0, rows=b""):
    """Return what Pillow cannot write, or could only write slowly."""
    header = struct.pack(">IIBBxxx", width, height, bit_depth, colour_type)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def read_field(directory, name, content):
    if content is not None:
        (directory / name).write_bytes(content)
    part = HeightFieldFile(file=name, centre_m=(1, 2), size_m=(4, 3), height_m=0.5)
    return part.read_height_field(directory)


VALID_FILES = {
    "grey é.PNG": encode_image(GREY),
    "16-bit.png": encode_image(Image.fromarray(SAMPLES.astype(np.uint16) * 3 + 40_000)),
    "palette.png": encode_image(GREY.convert("RGB").quantize()),
    **{f"{mode}.png": encode_image(GREY.convert(mode)) for mode in ("RGB", "RGBA", "LA")},
    "uint8.npy": encode_array(SAMPLES),
    "int8.npy": encode_array((SAMPLES - 110.0).astype(np.int8)),
    "float16.npy": encode_array(SAMPLES.astype(np.float16)),
    "negative.npy": encode_array(SAMPLES / 1000 - 5),
    "big-endian, column-major.NPY": encode_array(np.asfortranarray(SAMPLES, ">f4")),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_samples_span_the_height_with_the_first_row_at_the_largest_y(tmp_path, name):
    field = read_field(tmp_path, name, VALID_FILES[name])
    expected = [[0.5, 0.375, 0.0625], [0, 0.125, 0.25]]
    np.testing.assert_allclose(field.heights_m, expected, atol=1e-6)


NOISE = np.random.default_rng(0).integers(256, size=(300, 300), dtype=np.uint8)
NOISE_PNG = encode_image(Image.fromarray(NOISE))
TWO_CHANNELS = np.dstack([SAMPLES, SAMPLES - 10])
INVALID_FILES = {
    "missing.png": (None, "No such file"),
    "missing.npy": (None, "No such file"),
    "truncated.png": (NOISE_PNG[:5000], "truncated"),
    "damaged.png": (b"\0\1\2\3".join(NOISE_PNG.rsplit(b"IDAT", 1)), "broken PNG"),
    "truncated.npy": (encode_array(NOISE)[:5000], "greater than file size"),
    "empty.png": (b"", "not a PNG"),
    "empty.npy": (b"", "EOF"),
    "jpeg.png": (encode_image(GREY, "JPEG"), "not a PNG"),
    "archive.npy": (encode_array(SAMPLES, np.savez), "magic string"),
    "colour.png": (encode_image(Image.new("RGB", (3, 2), "red")), "has colours"),
    "transparent.png": (encode_image(Image.fromarray(TWO_CHANNELS)), "transparent pixels"),
    "16-bit RGB.png": (encode_raw_png(2, 2, 16, 2, bytes(26)), "16-bit channels"),
    "16-bit alpha.png": (encode_raw_png(2, 2, 16, 4, bytes(18)), "16-bit channels"),
    "large.png": (encode_raw_png(2049, 5), r"\(5, 2049\); expected 2 to 2048"),
    "larger.png": (encode_raw_png(10_000, 10_000), "expected 2 to 2048"),
    "largest.png": (encode_raw_png(50_000, 50_000), "expected 2 to 2048"),
    "large.npy": (encode_array(np.zeros((2049, 2), bool)), "expected 2 to 2048"),
    "3-D.npy": (encode_array(TWO_CHANNELS), r"\(2, 3, 2\); expected"),
    "objects.npy": (encode_array(SAMPLES.astype(object)), "Python objects"),
    "complex.npy": (encode_array(SAMPLES * 1j), "complex"),
    "nan.npy": (encode_array(SAMPLES * np.nan), "not finite"),
    "level.npy": (encode_array(np.ones((2, 2))), "are equal"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", INVALID_FILES)
def test_a_file_that_is_no_height_field_is_rejected_by_name(tmp_path, name):
    content, message = INVALID_FILES[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read_field(tmp_path, name, content)
