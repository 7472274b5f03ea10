"""Pass the user's input from viser's thread to the thread that runs the simulation."""

import queue
from collections.abc import Callable, Coroutine
from typing import Any

import viser


def set_widget_value(widget: Any, value: float | str) -> None:
    """Show `value` in a slider or dropdown. viser's annotations hide this setter."""
    widget.value = value


class InputQueue:
    """Defers the handlers of widgets and hotkeys until `run_handlers`."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[Any], None], Any]] = queue.SimpleQueue()

    def defer_handler(self, handler: Callable[[Any], None]) -> Callable[[Any], Coroutine]:
        """Return a viser callback that queues a call of `handler` with the widget's value."""

        # viser runs coroutines in the order of their events, and functions in a thread pool.
        async def queue_call(event: viser.GuiEvent) -> None:
            # An assignment by the server has no client.
            if event.client is not None:
                self._calls.put((handler, getattr(event.target, "value", None)))

        return queue_call

    def run_handlers(self) -> None:
        """Call the queued handlers, oldest first."""
        while not self._calls.empty():
            handler, value = self._calls.get()
            handler(value)
