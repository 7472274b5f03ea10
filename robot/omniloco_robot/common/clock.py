"""The runtime's time source."""

import select
import time
from typing import Any


class Clock:
    """The monotonic clock times `rate`, which is below 1 only with a slow simulator."""

    def __init__(self, rate: float = 1.0) -> None:
        self.rate = rate

    def now_s(self) -> float:
        """Return the current time."""
        return time.monotonic() * self.rate

    def wait(self, seconds: float, *files: Any) -> bool:
        """Sleep for `seconds`. Return true early if one of `files` becomes readable."""
        return bool(select.select(files, (), (), max(seconds, 0) / self.rate)[0])
