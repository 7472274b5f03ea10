"""The failures and the gait that the report shows."""

import shlex
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from omniloco_ray.evaluation.failures import Failure, select_failures
from omniloco_ray.evaluation.gait_plot import GaitPanel, draw_gait_panel


def make_records(endings):
    return [
        {"success": ending == "time_limit", "ending": ending, "seconds": 5}
        for ending in endings.split()
    ]


def test_failures_differ_in_policy_and_task_and_are_of_the_most_frequent_kind():
    episodes = {
        ("a", "flat"): make_records("time_limit too_low"),
        ("a", "easy"): make_records("too_low tilted tilted tilted"),
        ("b", "flat"): make_records("time_limit time_limit"),
        ("b", "easy"): make_records("time_limit tilted"),
    }
    selected = [failure[:3] for failure in select_failures(episodes)]
    assert selected == [("a", "easy", 1), ("b", "easy", 1), ("a", "flat", 1)]


def test_falls_come_before_timeouts_and_start_with_the_shortest_that_fills_a_clip():
    falls = [{"success": False, "ending": "tilt", "seconds": seconds} for seconds in (1, 9, 3)]
    timeouts = [{"success": True, "ending": "time_limit", "seconds": 30, "passed": False}] * 9
    failures = select_failures({("a", "flight"): timeouts + falls})
    assert [failure.record["seconds"] for failure in failures] == [3, 9, 1]


def test_a_missed_goal_is_a_failure():
    records = [{"success": True, "ending": "time_limit", "seconds": 30, "passed": True}]
    assert select_failures({("a", "flight"): records}) == []
    [failure] = select_failures({("a", "flight"): [*records, records[0] | {"passed": False}]})
    assert (failure.episode_index, failure.describe_outcome()) == (1, "timed out after 30.0 s")


def test_the_play_command_keeps_each_name_as_one_word():
    command = Failure("it's $a; b", "my lab.toml", 7, {}).format_play_command(Path("a b"))
    assert shlex.split(command)[2::2] == ["it's $a; b", "my lab.toml", "7", "a b"]


def test_the_gait_plot_has_a_bar_for_each_stance_phase():
    trace = {
        "foot_contact": [[True, False], [True, False], [False, False], [True, False]],
        "hit": np.zeros((4, 2), bool),
        "foot_clearance": np.zeros((4, 2)),
        "motion": np.zeros((4, 4)),
        "command": np.zeros((4, 4)),
    }
    all_axes = Figure().subplots(4)
    draw_gait_panel(all_axes, GaitPanel("flat", 0, [{"gait_trace": trace, "success": True}]))
    left, right = (bars.get_paths() for bars in all_axes[0].collections)
    np.testing.assert_allclose([p.get_extents().intervalx for p in left], [[0, 0.04], [0.06, 0.08]])
    assert right == []
