"""Training progress: a live display on a terminal, and periodic lines elsewhere."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from statistics import fmean

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from omniloco_ray.learn.trainer import Metrics, Trainer

_PRINT_INTERVAL_S = 20
_SMOOTHING_ITERATIONS = 20
_SMOOTHED_METRICS = ("samples_per_second", "action_squared_error", "sightless_squared_error")


def _format_throughput(trainer: Trainer, metrics: Metrics) -> str:
    throughput = metrics["samples_per_second"]
    remaining = timedelta(seconds=round(trainer.estimate_remaining_seconds(throughput)))
    return (
        f"{trainer.stage_spec.stage}: {metrics['samples'] / 1e6:.2f} M samples, "
        f"{throughput:,.0f} a second, {remaining} left"
    )


def _format_performance(trainer: Trainer, metrics: Metrics) -> str:
    level = fmean(trainer.curriculum.levels.values(), trainer.settings.terrain.mix.values())
    text = f"terrain level {level:.2f}"
    if "survival" in metrics:
        text = (
            f"survival {metrics['survival']:.0%}, progress {metrics['progress']:.0%}, "
            f"obstacles crossed {metrics['obstacles_crossed']:.1f}, {text}"
        )
    if "action_squared_error" in metrics:
        error_rad = metrics["action_squared_error"] ** 0.5
        blind_error_rad = metrics["sightless_squared_error"] ** 0.5
        text += f", action error {error_rad:.3f} rad ({blind_error_rad:.3f} without vision)"
    return text


@contextmanager
def open_progress_display(
    console: Console, stage: str
) -> Iterator[Callable[[Trainer, Metrics], None]]:
    """Yield the function that updates the display with an iteration's metrics."""
    last_print_time_s = -float("inf")
    pending_line = ""
    history: deque[Metrics] = deque(maxlen=_SMOOTHING_ITERATIONS)

    def update_display(trainer: Trainer, metrics: Metrics) -> None:
        nonlocal last_print_time_s, pending_line
        history.append(metrics)
        smoothed = metrics | {
            name: fmean(entry[name] for entry in history)
            for name in _SMOOTHED_METRICS
            if name in metrics
        }
        throughput = _format_throughput(trainer, smoothed)
        performance = _format_performance(trainer, smoothed)
        pending_line = f"{throughput}; {performance}"
        if console.is_terminal:
            progress_bar = ProgressBar(1, trainer.fraction_done, width=60)
            live.update(Group(throughput, progress_bar, "", performance))
        elif time.monotonic() > last_print_time_s + _PRINT_INTERVAL_S:
            console.print(pending_line)
            last_print_time_s = time.monotonic()
            pending_line = ""

    initial_text = f"{stage}: starting (the first run compiles its kernels, which takes a minute)"
    with Live(initial_text, console=console, refresh_per_second=2, transient=True) as live:
        yield update_display
    if pending_line:
        console.print(pending_line)
