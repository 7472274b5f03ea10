"""The viewer's HTTP and WebSocket server."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import viser

HOST = "127.0.0.1"


class _LoopbackServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing. viser would open a public tunnel at any client's request."""


@contextmanager
def open_server(port: int) -> Iterator[viser.ViserServer]:
    """Listen on the loopback interface, at the first free port from `port`; 0 selects any."""
    # viser prints to stdout, even if not `verbose`.
    with redirect_stdout(io.StringIO()):
        server = _LoopbackServer(HOST, port, "omniloco", verbose=False)
    try:
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        yield server
    finally:
        with redirect_stdout(io.StringIO()):
            server.stop()
