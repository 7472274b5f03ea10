"""The output files of an evaluation: JSON, CSV, the figure and a self-contained HTML page."""

import base64
import csv
import io
import json
from collections.abc import Mapping
from pathlib import Path

import jinja2

from omniloco_ray.evaluation.course_maps import draw_course_maps
from omniloco_ray.evaluation.difference_tables import build_difference_tables
from omniloco_ray.evaluation.failures import CLIP_DURATION_S, select_failures
from omniloco_ray.evaluation.figure import draw_figure
from omniloco_ray.evaluation.gait_plot import draw_gaits
from omniloco_ray.evaluation.measurements import EpisodeRecord
from omniloco_ray.evaluation.statistics import Results
from omniloco_ray.evaluation.tables import build_detail_tables, build_headline_tables
from omniloco_ray.evaluation.variation import build_variation_tables, draw_variation
from omniloco_ray.storage.files import write_bytes
from omniloco_ray.storage.staged_writes import encode_json, replace_files

Episodes = dict[tuple[str, str], list[EpisodeRecord]]
"""Indexed by policy name and task name."""


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _encode_csv(results: Results, episodes: Episodes) -> bytes:
    rows = []
    for (policy_name, task_name), records in episodes.items():
        conditions = results[policy_name][task_name]["conditions"]
        labels = {"policy": escape_formula(policy_name), "terrain": escape_formula(task_name)}
        overrides = conditions.get("settings")
        settings = {
            **({"settings": json.dumps(overrides)} if overrides else {}),
            "simulator": conditions["simulator"],
            "seed": conditions["seed"],
            "blank_cameras": escape_formula(" ".join(conditions["blank_cameras"])),
        }
        for index, record in enumerate(records):
            scalars = {
                key: value for key, value in record.items() if not isinstance(value, list | dict)
            }
            rows.append(labels | {"episode": index} | scalars | settings)
    columns = {key: None for row in rows for key in row}
    buffer = io.StringIO(newline="")
    # The settings come last, after the columns that only the courses have.
    writer = csv.DictWriter(buffer, sorted(columns, key=lambda column: column in settings))
    writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue().encode()


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


class Report:
    """The files of one evaluation in `output_directory`."""

    def __init__(
        self, output_directory: Path, results: Results, episodes: Episodes, conditions: str
    ) -> None:
        self.page_path = output_directory / "report.html"
        self.failures = select_failures(episodes)
        self._results = results
        self._episodes = episodes
        self._conditions = conditions
        self._figures = {
            "figure.png": draw_figure(results),
            "vary.png": draw_variation(results),
            "courses.png": draw_course_maps(episodes),
            "gait.png": draw_gaits(episodes),
        }

    def _render_page(self, clips: Mapping[int, bytes], clip_note: str) -> bytes:
        results = self._results
        loader = jinja2.PackageLoader("omniloco_ray.evaluation", "")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        html = environment.get_template("report.html").render(
            conditions=self._conditions,
            figures={name: _encode_base64(png) for name, png in self._figures.items() if png},
            headline_tables=build_headline_tables(results) + build_difference_tables(results),
            variation_tables=build_variation_tables(results),
            detail_tables=build_detail_tables(results),
            failures=self.failures,
            clips={index: _encode_base64(clip) for index, clip in clips.items()},
            clip_duration_s=CLIP_DURATION_S,
            clip_note=clip_note,
            output_directory=self.page_path.parent,
        )
        return html.encode()

    def write_files(self) -> None:
        """Replace all the files, or none. The page has no clips yet."""
        contents = {
            "results.json": encode_json(self._results),
            "episodes.csv": _encode_csv(self._results, self._episodes),
            # None deletes an earlier evaluation's figure, which would contradict these results.
            **self._figures,
            self.page_path.name: self._render_page({}, "Clips are missing: eval has not finished."),
        }
        replace_files(self.page_path.parent, contents)

    def add_clips(self, clips: Mapping[int, bytes], note: str) -> None:
        """Rewrite the page with MP4 `clips` by index in `failures`, and a `note` on the rest."""
        write_bytes(self.page_path, self._render_page(clips, note))
