"""A stage's metrics, as JSON lines and as TensorBoard events."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from omniloco_ray.learn.trainer import Metrics
from omniloco_ray.storage.errors import wrap_write_errors
from omniloco_ray.storage.files import write_bytes

# Several iterations pass in a second, which is more than a plot can show.
_EVENT_INTERVAL_S = 2.0


class MetricsLog:
    """Appends to metrics.jsonl and to a TensorBoard event file."""

    def __init__(self, path: Path, events: EventsWriter) -> None:
        self._path = path
        self._events = events
        self._last_event_s = -_EVENT_INTERVAL_S

    def write(self, metrics: Metrics, force_event: bool) -> None:
        """Log one iteration. Events are rate-limited unless `force_event`."""
        rounded = {k: v if isinstance(v, int) else float(f"{v:.6g}") for k, v in metrics.items()}
        with wrap_write_errors(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(rounded) + "\n")
        if force_event or metrics["seconds"] >= self._last_event_s + _EVENT_INTERVAL_S:
            self._last_event_s = metrics["seconds"]
            values = [Summary.Value(tag=name, simple_value=x) for name, x in metrics.items()]
            self.write_event(int(metrics["samples"]), summary=Summary(value=values))

    def write_event(self, samples: int, **content: object) -> None:
        """Write and flush one TensorBoard event at the step `samples`."""
        with wrap_write_errors(self._path.parent):
            self._events.write_event(Event(wall_time=time.time(), step=samples, **content))
            self._events.flush()


@contextmanager
def open_metrics_log(path: Path, iteration: int, samples: int) -> Iterator[MetricsLog]:
    """Open the log, discarding the entries after `iteration`."""
    if path.exists():
        lines = path.read_bytes().splitlines(keepends=True)[:iteration]
        write_bytes(path, b"".join(line for line in lines if line.endswith(b"\n")))
    # Without `SummaryWriter`'s thread, which exits on a full disk and leaves its queue blocked.
    with wrap_write_errors(path.parent):
        events = EventsWriter(str(path.absolute().with_name("events")), f".{iteration:09d}")
    try:
        log = MetricsLog(path, events)
        log.write_event(samples + 1, session_log=SessionLog(status=SessionLog.START))
        yield log
    finally:
        # Every event is already flushed, or its error is propagating.
        with suppress(OSError):
            events.close()
