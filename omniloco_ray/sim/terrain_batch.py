"""The shapes of a batch's terrains, in the arrays that kernels read."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from omniloco_ray.sim.kernels.box import BOX_COLUMN_COUNT
from omniloco_ray.sim.kernels.compiler import KernelCompiler
from omniloco_ray.sim.kernels.records import TERRAIN_HEADER, TerrainArrays
from omniloco_ray.sim.kernels.terrain_queries import sample_terrain_heights
from omniloco_ray.sim.terrain import HeightField, Terrain


def _write_boxes(terrain: Terrain, rows: np.ndarray) -> None:
    """Fill (boxes, 8) `rows` with the fields of `kernels.box.Box`."""
    aligned, oriented = rows[: len(terrain.boxes)], rows[len(terrain.boxes) :]
    aligned[:, :5], aligned[:, 5:] = terrain.boxes, (0, 1, 0)
    if len(oriented):
        x, y, length, width, yaw, back_top, front_top = np.transpose(terrain.oriented_boxes)
        cos, sin = np.cos(yaw), np.sin(yaw)
        x, y = cos * x + sin * y, cos * y - sin * x
        footprint = x - length / 2, x + length / 2, y - width / 2, y + width / 2
        oriented.T[:] = *footprint, back_top, (front_top - back_top) / length, cos, sin


def _read_oriented_boxes(rows: np.ndarray) -> np.ndarray:
    x_min, x_max, y_min, y_max, top, slope, cos, sin = rows.T
    x, y, length = (x_min + x_max) / 2, (y_min + y_max) / 2, x_max - x_min
    centre = cos * x - sin * y, cos * y + sin * x
    return np.column_stack(
        [*centre, length, y_max - y_min, np.arctan2(sin, cos), top, top + slope * length]
    )


class TerrainBatch:
    """Each environment has its own boxes. Environments share the samples of a height field."""

    def __init__(self, headers: np.ndarray) -> None:
        """`headers` is a live (num_envs,) view of `TERRAIN_HEADER` records."""
        self._headers = headers
        self._boxes = np.zeros((len(headers), 1, BOX_COLUMN_COUNT))
        self._heights = np.zeros(0, np.float32)
        self._offsets: dict[HeightField, int] = {}

    @property
    def arrays(self) -> TerrainArrays:
        """The arrays that kernels take. `set_terrains` may replace them."""
        return self._boxes, self._heights

    def set_terrains(self, env_ids: Sequence[int], terrains: Sequence[Terrain]) -> None:
        """Give each of `env_ids` the terrain at the same index."""
        counts = [len(terrain.boxes) + len(terrain.oriented_boxes) for terrain in terrains]
        if max(counts) > self._boxes.shape[1]:
            growth = max(counts) + max(counts) // 8 - self._boxes.shape[1]
            self._boxes = np.pad(self._boxes, ((0, 0), (0, growth), (0, 0)))
        headers = self._headers
        headers["box_count"][env_ids], headers["field_count"][env_ids] = counts, 0
        headers["partition_centre"][env_ids] = np.inf
        headers["floor_m"][env_ids] = [terrain.floor_m for terrain in terrains]
        headers["wave_count"][env_ids] = [len(terrain.waves) for terrain in terrains]
        self._store_height_fields([f for terrain in terrains for f in terrain.height_fields])
        for index, terrain, count in zip(env_ids, terrains, counts, strict=True):
            _write_boxes(terrain, self._boxes[index, :count])
            headers["waves"][index, : len(terrain.waves)] = terrain.waves
            for slot, field in enumerate(terrain.height_fields):
                corner_m = np.subtract(field.centre_m, np.divide(field.size_m, 2))
                shape, max_m = field.heights_m.shape[::-1], field.heights_m.max()
                record = self._offsets[field], shape, corner_m, field.cell_m, max_m
                headers["fields"][index, slot], headers["field_count"][index] = record, slot + 1

    def _store_height_fields(self, fields: list[HeightField]) -> None:
        """Append the new ones, after dropping those that no environment uses any more."""
        if all(field in self._offsets for field in fields):
            return
        records = self._headers["fields"]
        in_use = np.arange(records.shape[1]) < self._headers["field_count"][:, None]
        old_offsets, first, inverse = np.unique(records["offset"][in_use], True, True)
        sizes = records["sample_counts"][in_use][first].prod(axis=1)
        parts = [
            self._heights[start : start + n] for start, n in zip(old_offsets, sizes, strict=True)
        ]
        new_offsets = np.cumsum(sizes) - sizes
        records["offset"][in_use] = new_offsets[inverse]
        moved = dict(zip(old_offsets.tolist(), new_offsets.tolist(), strict=True))
        self._offsets = {f: moved[offset] for f, offset in self._offsets.items() if offset in moved}
        sample_count = int(sizes.sum())
        for field in fields:
            if field not in self._offsets:
                self._offsets[field] = sample_count
                parts.append(field.heights_m.ravel())
                sample_count += field.heights_m.size
        self._heights = np.concatenate(parts, dtype=np.float32)

    def _read_height_field(self, record: Any) -> HeightField:
        column_count, row_count = record["sample_counts"]
        heights_m = self._heights[record["offset"] :][: row_count * column_count]
        size_m = record["cell_m"] * (record["sample_counts"] - 1)
        centre_m = record["corner_m"] + size_m / 2
        return HeightField(heights_m.reshape(row_count, -1).copy(), tuple(centre_m), tuple(size_m))

    def get_terrain(self, index: int) -> Terrain:
        """Return a copy of an environment's geometry, with its boxes in no particular order."""
        header = self._headers[index]
        rows = self._boxes[index, : header["box_count"]]
        is_aligned = (rows[:, 5:] == (0, 1, 0)).all(axis=1)
        return Terrain(
            boxes=rows[is_aligned, :5],
            waves=header["waves"][: header["wave_count"]].copy(),
            oriented_boxes=_read_oriented_boxes(rows[~is_aligned]),
            height_fields=tuple(
                map(self._read_height_field, header["fields"][: header["field_count"]])
            ),
            floor_m=float(header["floor_m"]),
        )

    def _get_box_mask(self) -> np.ndarray:
        return np.arange(self._boxes.shape[1]) < self._headers["box_count"][:, None]

    def state_dict(self) -> dict[str, Any]:
        """Return copies of all environments' boxes, and of the height fields' samples."""
        return {"boxes": self._boxes[self._get_box_mask()], "heights": self._heights.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned, once the headers have been restored."""
        capacity = max(self._headers["box_count"].max(), 1)
        self._boxes = np.zeros((len(self._headers), capacity, BOX_COLUMN_COUNT))
        self._boxes[self._get_box_mask()] = state["boxes"]
        self._heights, self._offsets = np.array(state.get("heights", ()), np.float32), {}


@cache
def _get_height_sampler() -> Callable[..., None]:
    return KernelCompiler({}).compile_entry_point(sample_terrain_heights)


def compute_terrain_heights(terrain: Terrain, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the surface's height in m at points of any shape, as the simulator computes it."""
    headers = np.zeros(1, TERRAIN_HEADER)
    batch = TerrainBatch(headers)
    batch.set_terrains([0], [terrain])
    headers["near_count"] = headers["box_count"]
    points = np.array(np.broadcast_arrays(x, y), float)
    heights_m = np.empty(points[0].size)
    _get_height_sampler()(headers, batch.arrays, points.reshape(2, -1), heights_m)
    return heights_m.reshape(points.shape[1:])
