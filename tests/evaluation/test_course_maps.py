import numpy as np
from matplotlib.figure import Figure

from omniloco_ray.evaluation.course_maps import draw_course, draw_course_maps
from omniloco_ray.evaluation.protocol import get_task


def test_map_shows_the_heights_the_paths_and_where_they_failed():
    records = [
        {"success": True, "passed": True, "path_m": [[0, 0], [2.8, 0]]},
        {"success": False, "passed": False, "path_m": [[0, 0], [1.2, 0.3]]},
        {"success": True, "passed": False, "path_m": [[0, 0], [0.8, -0.4]]},
    ]
    axes = Figure().add_subplot()
    draw_course(axes, get_task("gap"), records)

    markers = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert (markers["fell"], markers["timed out"]) == ([[1.2, 0.3]], [[0.8, -0.4]])
    paths_m = [segment.tolist() for segment in axes.collections[0].get_segments()]
    assert paths_m == [record["path_m"] for record in records]
    [image] = axes.images
    profile_m = image.get_array()[0]
    gap_x_m = np.linspace(*image.get_extent()[:2], len(profile_m))[profile_m == 0]
    np.testing.assert_allclose(gap_x_m[[0, -1]], (1, 1.3), atol=0.02)


def test_generated_terrain_has_no_map():
    assert draw_course_maps({("blind", "easy"): []}) is None
