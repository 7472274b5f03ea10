"""Measure the latency of the robot's runtime."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import numpy as np
import psutil

from omniloco_ray.sim.commands import CommandSchedule
from omniloco_ray.sim.scenario import Scenario
from omniloco_ray.sim.terrain import Terrain
from omniloco_ray.software_in_loop.lockstep import LockstepSimulation
from omniloco_ray.software_in_loop.script import ARM_AND_WALK
from omniloco_ray.software_in_loop.subprocesses import (
    find_free_address,
    has_realsense,
    start_software_vision,
)
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.common.camera_model import FRAME_HZ
from omniloco_robot.common.clock import Clock
from omniloco_robot.common.commands import Command
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import Address, UdpSocket
from omniloco_robot.control.runner import POLL_INTERVAL_S
from omniloco_robot.vision.depth_stream import pack_frame
from omniloco_robot.vision.embeddings import MAX_EMBEDDING_AGE_S, EmbeddingReceiver

_VISION_TIMEOUT_S = 10.0
_WARM_UP_FRAMES = 10


def _summarise_latencies(latencies_s: list[float]) -> dict[str, float]:
    median_ms, p99_ms = 1e3 * np.percentile(latencies_s, [50, 99])
    return {"median_ms": float(median_ms), "p99_ms": float(p99_ms), "count": len(latencies_s)}


def _prepare_policy_step(lockstep: LockstepSimulation) -> Callable[[], None]:
    """Return a function that runs one policy step, from a queued state to a sent command."""
    lockstep.advance(lockstep.runner.due_s - lockstep.clock.time_s - 2 * POLL_INTERVAL_S)
    lockstep.clock.time_s = lockstep.runner.due_s
    lockstep.robot.step()
    return lockstep.runner.poll


def _pin_to_separate_cores(stack: ExitStack, vision_pid: int) -> None:
    """Pin this thread to one core, and `vision` with its camera processes to another."""
    current_process = psutil.Process()
    cores = current_process.cpu_affinity()
    stack.callback(current_process.cpu_affinity, cores)
    current_process.cpu_affinity(cores[:1])
    vision_process = psutil.Process(vision_pid)
    for process in (vision_process, *vision_process.children(recursive=True)):
        for thread in process.threads():
            # librealsense has short-lived threads.
            with suppress(psutil.NoSuchProcess):
                psutil.Process(thread.id).cpu_affinity(cores[-1:])


def _wait_for_embedding(receiver: EmbeddingReceiver, start_time_s: float) -> bool:
    """Return whether an embedding of every camera's frame since `start_time_s` arrives in time."""
    clock = receiver.udp_socket.clock
    deadline_s = clock.now_s() + MAX_EMBEDDING_AGE_S
    # An embedding has the timestamp of its oldest frame.
    while receiver.latest.taken_s < start_time_s or receiver.latest.missing_count:
        if clock.now_s() > deadline_s:
            return False
        clock.wait(POLL_INTERVAL_S / 20, receiver.udp_socket)
        receiver.receive()
    return True


def _measure_frame_latencies(
    bundle: Bundle, lockstep: LockstepSimulation, count: int
) -> list[float]:
    """Time from sending every camera's frame to `vision` until the command, with no tick wait."""
    clock = Clock()
    cameras = bundle.cameras
    rng = np.random.default_rng(0)
    latencies_s = []

    def pack_random_frames() -> list[bytes]:
        images = rng.uniform(cameras.near_m, cameras.far_m, cameras.shape)
        return [pack_frame(index, image, cameras) for index, image in enumerate(images)]

    with ExitStack() as stack:
        socket = stack.enter_context(closing(UdpSocket.open(Address("127.0.0.1", 0), clock)))
        receiver = EmbeddingReceiver(socket, "127.0.0.1", bundle.identity)
        frame_address = find_free_address()
        vision_process = stack.enter_context(
            start_software_vision(bundle, frame_address, socket.address, clock)
        )
        _pin_to_separate_cores(stack, vision_process.pid)
        for _ in range(_WARM_UP_FRAMES + count):
            datagrams = pack_random_frames()
            run_policy_step = _prepare_policy_step(lockstep)
            clock.wait(1 / FRAME_HZ)
            receiver.receive()
            start_time_s = clock.now_s()
            while True:
                for datagram in datagrams:
                    socket.send(datagram, frame_address)
                if _wait_for_embedding(receiver, start_time_s):
                    break
                if clock.now_s() > start_time_s + _VISION_TIMEOUT_S:
                    raise UserError(
                        f"omniloco-robot vision sent no embedding of all cameras for "
                        f"{_VISION_TIMEOUT_S:.0f} s."
                    )
                # If one camera's process lags, the other frames expire. A camera would send more.
                datagrams = pack_random_frames()
            run_policy_step()
            latencies_s.append(clock.now_s() - start_time_s)
    return latencies_s[_WARM_UP_FRAMES:]


def measure_runtime_latency(bundle: Bundle, duration_s: float) -> dict[str, dict[str, float]]:
    """Return wall-time statistics over `duration_s` of simulated walking with a student's bundle.

    "policy step" times a whole control-loop iteration. "frame to command" needs Linux and
    pyrealsense2.
    """
    step_count = round(duration_s / POLICY_STEP_S)
    scenario = Scenario(Terrain(), 0, CommandSchedule.from_command(Command()))
    step_latencies_s = []
    with closing(LockstepSimulation(bundle, "pd", scenario, ARM_AND_WALK)) as lockstep:
        lockstep.advance(2)
        for _ in range(step_count):
            run_policy_step = _prepare_policy_step(lockstep)
            start_time_s = time.perf_counter()
            run_policy_step()
            step_latencies_s.append(time.perf_counter() - start_time_s)
        results = {"policy step": _summarise_latencies(step_latencies_s)}
        if psutil.LINUX and has_realsense():
            frame_latencies_s = _measure_frame_latencies(bundle, lockstep, step_count)
            results["frame to command"] = _summarise_latencies(frame_latencies_s)
        assert lockstep.steps[-1].metrics["gain"] == 1, "the policy was not running"
    return results
