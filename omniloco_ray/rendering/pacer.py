"""Run policy steps in real time."""

import time

from omniloco_robot.common.joints import POLICY_STEP_S

# Steps with a sensor reading take longer than the others, which make up for them. A longer
# backlog is dropped, since catching up on it would look like a jump.
_MAX_BACKLOG_S = 0.1


class Pacer:
    """Spaces the iterations of a loop by `POLICY_STEP_S` on average."""

    def __init__(self) -> None:
        self._deadline_s = time.monotonic()

    def wait_for_next_step(self) -> None:
        """Sleep until the next step is due."""
        now_s = time.monotonic()
        self._deadline_s = max(self._deadline_s + POLICY_STEP_S, now_s - _MAX_BACKLOG_S)
        time.sleep(max(self._deadline_s - now_s, 0))
