"""`omniloco sim-robot`."""

import gc
import signal
import subprocess
from contextlib import ExitStack, closing

import numpy as np

from omniloco_ray.cli.arguments import SimRobotArguments
from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.demo_scenarios import make_demo_scenarios
from omniloco_ray.software_in_loop.robot import DepthStream, SimulatedRobot
from omniloco_ray.software_in_loop.script import ARM_AND_WALK, read_script
from omniloco_ray.software_in_loop.subprocesses import (
    find_free_address,
    start_robot_command,
    start_software_vision,
)
from omniloco_robot.cli.settings import load_settings
from omniloco_robot.cli.signals import record_stop_signals
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.camera_model import CameraSettings
from omniloco_robot.common.console import console
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.control.safety import FALLEN_DEG, compute_tilt_deg

_MAX_UNREPORTED_LAG = 0.02
_PASSED_FLAGS = ("link", "keyboard", "commands", "log-folder")


def _format_summary(robot: SimulatedRobot, lag_fraction: float) -> str:
    cassie = robot.cassie
    x, y, z = cassie.qpos[:3]
    posture = "fallen" if compute_tilt_deg(cassie.qpos[3:7]) > FALLEN_DEG else "upright"
    text = (
        f"After {robot.time_s:.1f} s the robot is "
        f"{'in its harness' if cassie.harnessed else posture}, "
        f"with its pelvis at x {x:.2f}, y {y:.2f}, z {z:.2f} m."
    )
    if lag_fraction > _MAX_UNREPORTED_LAG:
        text += f" The simulator fell {lag_fraction:.0%} behind its clock. Lower --clock-rate."
    return text


def run(arguments: SimRobotArguments) -> int:
    """Simulate the robot, with the runtime if `--run` is given. Return 2 if the runtime fails."""
    passed_flags = {name: getattr(arguments, name.replace("-", "_")) for name in _PASSED_FLAGS}
    if not arguments.run and any(passed_flags.values()):
        raise UserError(f"--{', --'.join(_PASSED_FLAGS)} are passed on by --run BUNDLE. Add it.")
    flags = {"listen": arguments.listen, "software_cameras": arguments.software_cameras}
    settings = load_settings(None, flags | {"clock_rate": arguments.clock_rate})
    protocol.check_task_name(arguments.terrain)
    script = read_script(arguments.script) if arguments.script else ARM_AND_WALK
    bundle = Bundle(arguments.run) if arguments.run else None
    camera_settings = bundle.manifest.cameras if bundle else CameraSettings()
    frame_address = settings.software_cameras or (bundle and find_free_address())
    clock = settings.clock
    scenario = make_demo_scenarios(arguments.terrain, facing_x=True)(
        np.random.default_rng(protocol.derive_seed(arguments.seed, arguments.terrain))
    )
    with ExitStack() as stack:
        udp_socket = stack.enter_context(closing(UdpSocket.open(settings.listen, clock)))
        depth_stream = None
        if camera_settings and frame_address:
            sender = stack.enter_context(closing(UdpSocket.open_for_sending(frame_address, clock)))
            depth_stream = DepthStream(sender, frame_address, camera_settings, arguments.seed)
        robot = SimulatedRobot(udp_socket, scenario, script, depth_stream)
        # Unlike a real robot's programs, the simulator exits with its terminal.
        stop_signals = record_stop_signals(signal.SIGHUP)
        # The first step compiles the renderer.
        robot.step()
        rate_text = "in real time" if clock.rate == 1 else f"at {clock.rate:g} of real time"
        console.print(f"A simulated Cassie listens on {udp_socket.address}, {rate_text}.")
        runner: subprocess.Popen[bytes] | None = None
        if bundle:
            embedding_address = find_free_address()
            if depth_stream and frame_address:
                stack.enter_context(
                    start_software_vision(bundle, frame_address, embedding_address, clock)
                )
            run_flags = passed_flags | {
                "clock-rate": arguments.clock_rate,
                "robot": udp_socket.address,
                "listen": find_free_address(),
                "embeddings": embedding_address,
            }
            runner = stack.enter_context(start_robot_command("run", bundle, run_flags))
        gc.freeze()

        def is_done() -> bool:
            has_runner_exited = runner is not None and runner.poll() is not None
            return has_runner_exited or bool(stop_signals) or robot.time_s >= arguments.seconds

        lag_fraction = robot.run(is_done)
        runner_status = runner and runner.poll()
    console.print(_format_summary(robot, lag_fraction))
    return 2 if runner_status else 0
