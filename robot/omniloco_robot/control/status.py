"""The live status line; plain lines where there is no terminal."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from omniloco_robot.common.program_messages import ProgramState
from omniloco_robot.control.arbiter import START_DELAY_S
from omniloco_robot.control.safety import Mode
from omniloco_robot.control.step_record import StepRecord
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S

_REFRESH_INTERVAL_S = 0.1
_REPEAT_INTERVAL_S = 10.0
_PROGRAM_TEXTS = {
    ProgramState.STARTING: f"program starts within {START_DELAY_S:g} s",
    ProgramState.SILENT: "program silent",
    ProgramState.ACTIVE: "program steers",
    ProgramState.OVERRIDDEN: "radio steers: SC hands over",
}


def _describe_vision(metrics: dict[str, float]) -> str:
    if metrics["vision_age_ms"] > 1e3 * MAX_EMBEDDING_AGE_S:
        return (
            "VISION IS FROM ANOTHER BUNDLE" if metrics["dropped_embeddings_bundle"] else "NO VISION"
        )
    if metrics["missing_cameras"]:
        return f"CAMERAS MISSING: {metrics['missing_cameras']}"
    if metrics["held"] and metrics.get("program_state") == ProgramState.ACTIVE:
        return "send a zero command to walk on"
    return "centre the sticks to walk on" if metrics["held"] else "vision good"


def describe_step(step: StepRecord) -> tuple[str, str]:
    """Return the status line's summary and details for `step`."""
    metrics = step.metrics
    summary = [": ".join(filter(None, (step.mode.value.upper(), step.reason)))]
    if "sight" in metrics:
        summary.append(_describe_vision(metrics))
    if "program_state" in metrics:
        program_state = ProgramState(int(metrics["program_state"]))
        if program_state is not ProgramState.DISARMED:
            summary.append(_PROGRAM_TEXTS[program_state])
        if program_state is not ProgramState.ACTIVE and metrics["program_requests_motion"]:
            # First, since a narrow terminal truncates the line.
            summary.insert(0, "PROGRAM REQUESTS MOTION")
    details = [f"battery {step.state.charge:.0%}"] if step.state else []
    if step.mode is Mode.WALKING:
        details.insert(0, "{:+.2f} {:+.2f} m/s {:+.2f} rad/s {:.2f} m".format(*step.command))
    dropped_count = sum(count for name, count in metrics.items() if name.startswith("dropped"))
    details.append(f"dropped {dropped_count}, late {metrics['missed_deadlines']}")
    return " | ".join(summary), " | ".join(details)


class StatusLine:
    """Writes on its own thread, so that a paused or closed terminal blocks nothing."""

    def __init__(self, get_status: Callable[[], tuple[str, str]]) -> None:
        """`get_status` returns a summary and details. A new summary starts a line in a log."""
        self._get_status = get_status
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._print_status, daemon=True)
        self._thread.start()

    def _print_status(self) -> None:
        is_terminal = sys.stdout.isatty()
        printed_summary, printed_s = "", 0.0
        is_final = False
        # Bypass `sys.stdout`, whose lock a blocked write would hold at exit.
        with suppress(OSError):
            while not is_final:
                is_final = self._closed.wait(_REFRESH_INTERVAL_S)
                summary, details = self._get_status()
                line = f"{summary} | {details}"
                if is_terminal:
                    line = line[: shutil.get_terminal_size().columns - 1]
                    os.write(1, (f"\r{line}\x1b[K" + "\n" * is_final).encode())
                elif (
                    summary != printed_summary or time.monotonic() > printed_s + _REPEAT_INTERVAL_S
                ):
                    os.write(1, f"{line}\n".encode())
                    printed_summary, printed_s = summary, time.monotonic()

    def close(self) -> None:
        """Print the final status and stop the thread."""
        self._closed.set()
        self._thread.join(timeout=1)
