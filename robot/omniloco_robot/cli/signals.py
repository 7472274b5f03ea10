"""Signal handling for commands that must outlive their terminal and shut down cleanly."""

import signal


def record_stop_signals(*extra_signals: signal.Signals) -> list[str]:
    """Return a list that collects the names of SIGINT, SIGTERM and `extra_signals`."""
    for signal_number in (signal.SIGHUP, signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(signal_number, signal.SIG_IGN)
    signal_names: list[str] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM, *extra_signals):
        signal.signal(
            signal_number, lambda received, _: signal_names.append(signal.Signals(received).name)
        )
    return signal_names
