"""`omniloco-robot run`."""

import argparse
import gc
import sys
from collections import deque
from contextlib import ExitStack, closing

from omniloco_robot.cassie.link import LINKS
from omniloco_robot.cli.settings import load_settings
from omniloco_robot.cli.signals import record_stop_signals
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.control.command_server import CommandServer
from omniloco_robot.control.commands import RadioCommandSource
from omniloco_robot.control.keyboard import KEY_HELP, Keyboard
from omniloco_robot.control.log import StepLog
from omniloco_robot.control.runner import POLL_INTERVAL_S, Runner
from omniloco_robot.control.status import StatusLine, describe_step
from omniloco_robot.control.step_record import StepRecord
from omniloco_robot.control.watchdog import Watchdog
from omniloco_robot.vision.embeddings import EmbeddingReceiver

# By default another thread may hold the GIL for 5 ms, which is ten periods of the PD loop.
_SWITCH_INTERVAL_S = 0.0002


def _run_control_loop(runner: Runner, watchdog: Watchdog, stop_signals: list[str]) -> None:
    udp_socket = runner.link.udp_socket
    while not stop_signals:
        if not watchdog.send_heartbeat():
            raise UserError("The watchdog died, so the robot was damped. Start again.")
        runner.poll()
        udp_socket.clock.wait(
            min(POLL_INTERVAL_S, runner.due_s - udp_socket.clock.now_s()), udp_socket
        )


def run(arguments: argparse.Namespace) -> int:
    """Control the robot until SIGINT or SIGTERM, then send damping."""
    settings = load_settings(arguments.settings, vars(arguments))
    bundle = Bundle(arguments.bundle)
    if arguments.keyboard and not settings.robot.is_loopback:
        raise UserError("--keyboard is only for a simulator on loopback. A robot needs its radio.")
    network = bundle.load_policy_network()
    clock = settings.clock
    with ExitStack() as stack:
        udp_socket = stack.enter_context(closing(UdpSocket.open(settings.listen, clock)))
        link = LINKS[settings.link](udp_socket, settings.robot)
        embedding_receiver = None
        keyboard = None
        if bundle.manifest.cameras:
            embedding_socket = stack.enter_context(
                closing(UdpSocket.open(settings.embeddings, clock))
            )
            embedding_receiver = EmbeddingReceiver(
                embedding_socket, settings.vision_host, bundle.identity
            )
        command_server = None
        if settings.commands:
            command_socket = stack.enter_context(closing(UdpSocket.open(settings.commands, clock)))
            command_server = CommandServer(command_socket, settings.command_host)
        if arguments.keyboard:
            keyboard = stack.enter_context(closing(Keyboard()))
            print(KEY_HELP)
        log = stack.enter_context(closing(StepLog(settings.log_folder, bundle.label)))
        print(f"{settings.link} link to {settings.robot}. Log: {log.path}", flush=True)
        latest_steps: deque[StepRecord] = deque(maxlen=1)

        def record_step(step: StepRecord) -> None:
            latest_steps.append(step)
            log.append_step(step)

        def get_status() -> tuple[str, str]:
            summary, details = describe_step(latest_steps[0]) if latest_steps else ("STARTING", "")
            if log.error_message:
                summary += f" | LOG FAILING: {log.error_message}"
            return summary, details

        stack.enter_context(closing(StatusLine(get_status)))
        stop_signals = record_stop_signals()
        watchdog = stack.enter_context(closing(Watchdog(link)))
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        # Garbage collections then skip the objects of the imports, and take microseconds.
        gc.freeze()
        ranges = bundle.manifest.commands
        runner = Runner(
            network,
            ranges,
            RadioCommandSource(ranges),
            link,
            embedding_receiver,
            settings.min_charge,
            record_step,
            command_server,
        )
        runner.override_channels = keyboard.override_channels if keyboard else None
        try:
            _run_control_loop(runner, watchdog, stop_signals)
        finally:
            runner.stop(f"stopped by {stop_signals[0] if stop_signals else 'an error'}")
    return 0
