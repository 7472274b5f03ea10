"""The training loop, with its logs, checkpoints and signal handling."""

import signal
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from types import FrameType

from omniloco_ray.learn.metrics_log import open_metrics_log
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.trainer import Metrics, Trainer
from omniloco_ray.policy.files import StoredPolicy

Probe = Callable[[StoredPolicy, int], Metrics]
"""Evaluates a policy, given the number of probes that came before in its run."""


@contextmanager
def defer_signals(on_signal: Callable[[], object] = lambda: None) -> Iterator[list[int]]:
    """Record SIGINT and SIGTERM in the yielded list. A second one raises `KeyboardInterrupt`."""
    received: list[int] = []
    last_received_s = 0.0

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        nonlocal last_received_s
        # A terminal and a parent such as make or timeout may each deliver the same request.
        if received and time.monotonic() > last_received_s + 1:
            raise KeyboardInterrupt
        received.append(signal_number)
        last_received_s = time.monotonic()
        on_signal()

    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)


def run_iterations(
    trainer: Trainer, directory: StageDirectory, probe: Probe
) -> Generator[Metrics, None, None]:
    """Train until a bound is reached, with logs and checkpoints. An early `close` also saves."""
    settings = trainer.stage_spec.settings
    counters = trainer.counters
    last_save_s = time.monotonic()
    log_context = open_metrics_log(directory.metrics_path, counters.iteration, counters.samples)
    with log_context as log, suppress(GeneratorExit):
        while not trainer.finished:
            previous_samples = counters.samples
            metrics = trainer.iterate()
            interval = settings.probe_samples
            is_probe_due = (
                interval > 0 and counters.samples // interval > previous_samples // interval
            )
            if is_probe_due:
                metrics |= probe(trainer.get_stored_policy(), previous_samples // interval)
            log.write(metrics, force_event=is_probe_due or trainer.finished)
            if time.monotonic() > last_save_s + settings.checkpoint_s and not trainer.finished:
                directory.save(trainer)
                last_save_s = time.monotonic()
            yield metrics
    directory.save(trainer)


def train_stage(
    trainer: Trainer,
    directory: StageDirectory,
    report: Callable[[Metrics], None],
    probe: Probe,
) -> int | None:
    """Train a stage; return the number of the signal that interrupted it, if any."""
    with (
        defer_signals() as signals,
        # A probe takes seconds, which a run that was told to stop may not have.
        closing(
            run_iterations(trainer, directory, lambda *args: {} if signals else probe(*args))
        ) as iterations,
    ):
        for metrics in iterations:
            report(metrics)
            if signals:
                break
    return signals[0] if signals else None
