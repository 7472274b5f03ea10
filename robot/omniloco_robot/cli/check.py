"""`omniloco-robot check`. Each check returns its measurements, or raises `UserError`."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

import numpy as np

from omniloco_robot.cassie.freshness import StaleTimeBudget
from omniloco_robot.cassie.link import DAMPING, LINKS, Link
from omniloco_robot.cli.settings import RobotSettings, load_settings
from omniloco_robot.common.bundle import Bundle, decode_frames
from omniloco_robot.common.joints import PD_HZ, POLICY_HZ
from omniloco_robot.common.schema import UserError
from omniloco_robot.common.udp import UdpSocket
from omniloco_robot.control.runner import MAX_STATE_AGE_S, POLL_INTERVAL_S
from omniloco_robot.control.safety import find_fault

_MEASUREMENT_S = 1.0
_TIMED_STEP_COUNT = 100
_MIN_FRAME_HZ = 60
# A quarter of the policy's period, and one frame at 90 fps.
_POLICY_BUDGET_MS = 5.0
_ENCODER_BUDGET_MS = 11.0


class _CachingBundle(Bundle):
    """Builds each network once, since TensorRT can take minutes over one."""

    load_policy_network = cache(Bundle.load_policy_network)  # type: ignore[assignment]
    load_encoder_network = cache(Bundle.load_encoder_network)  # type: ignore[assignment]


def _check_test_vectors(bundle: Bundle, is_exteroceptive: bool) -> str:
    bundle.load_policy_network()
    encoder = (
        f", and the encoder on {bundle.load_encoder_network().provider}" if is_exteroceptive else ""
    )
    return f"{len(bundle.manifest.test_vectors)} match for the policy{encoder}"


def _check_cameras(bundle: Bundle, settings: RobotSettings) -> str:
    from omniloco_robot.vision.rig import open_rig

    with open_rig(
        bundle.cameras, settings.clock, settings.cameras, settings.software_cameras
    ) as rig:
        rig.wait_for_first_frames()
        initial_counts = {mount: camera.frame_count for mount, camera in rig.cameras.items()}
        rig.clock.wait(_MEASUREMENT_S)
        rates = {
            mount: (camera.frame_count - initial_counts[mount]) / _MEASUREMENT_S
            for mount, camera in rig.cameras.items()
        }
        failed = rig.describe_faults(mount for mount, rate in rates.items() if rate < _MIN_FRAME_HZ)
    summary = ", ".join(f"{mount} {rate:.0f}" for mount, rate in rates.items()) + " fps"
    if failed:
        raise UserError(
            f"{summary}; under {_MIN_FRAME_HZ} usable frames a second from {failed}. "
            "Check the lenses, the cables and the USB hub."
        )
    return summary


def check_link(link: Link, min_charge: float) -> str:
    """Send damping for a second, and apply the runner's limits to the states that return."""
    clock = link.udp_socket.clock
    budget = StaleTimeBudget()
    latencies_s = []
    max_age_s = 0.0
    is_late = False
    polled_s = clock.now_s()
    end_s = polled_s + _MEASUREMENT_S
    while polled_s < end_s:
        max_age_s = max(max_age_s, link.age_s) if link.state else 0
        link.receive()
        previous_poll_s, polled_s = polled_s, clock.now_s()
        if link.state:
            latencies_s.append(link.latency_s)
        is_late |= budget.record_interval(polled_s - previous_poll_s, link.excess_latency_s)
        link.send(DAMPING)
        clock.wait(POLL_INTERVAL_S, link.udp_socket)
    if not link.state:
        raise UserError(
            f"no {link.name} state came from {link.robot_address} ({link.dropped_count} other "
            "datagrams did). Check the cable, the addresses and --link."
        )
    rate_hz = link.received_count / _MEASUREMENT_S
    summary = (
        f"{rate_hz:.0f} states a second, at most {1e3 * max_age_s:.0f} ms old; "
        f"latency {1e3 * np.median(latencies_s):.1f} of {1e3 * link.max_latency_s:.0f} ms "
        f"(peak {1e3 * max(latencies_s):.1f})"
    )
    min_rate_hz = PD_HZ / 2 if link.closes_pd_loop else 2 * POLICY_HZ
    if rate_hz < min_rate_hz or max_age_s > MAX_STATE_AGE_S:
        raise UserError(
            f"{summary}; at least {min_rate_hz:.0f} states a second, at most "
            f"{1e3 * MAX_STATE_AGE_S:.0f} ms old, are needed."
        )
    if is_late:
        raise UserError(
            f"{summary}; the state is too late or intermittent to walk. Use a direct cable, and "
            "stop other programs on this computer."
        )
    for name, timer in link.repetition_timers.items():
        if timer.is_frozen(MAX_STATE_AGE_S):
            raise UserError(f"the robot's state is frozen: {name} readings repeat.")
    if fault := find_fault(link.state, min_charge):
        raise UserError(f"{fault}.")
    return f"{summary}; battery {link.state.charge:.0%}"


def _open_and_check_link(settings: RobotSettings) -> str:
    with closing(UdpSocket.open(settings.listen, settings.clock)) as udp_socket:
        return check_link(LINKS[settings.link](udp_socket, settings.robot), settings.min_charge)


def _measure_p99_ms(function: Callable[[], object]) -> float:
    """Return the 99th percentile of the duration of `function`, including wake-up latency."""
    durations_s = []
    for _ in range(_TIMED_STEP_COUNT):
        due_s = time.perf_counter() + POLL_INTERVAL_S
        time.sleep(POLL_INTERVAL_S)
        function()
        durations_s.append(time.perf_counter() - due_s)
    return 1e3 * float(np.percentile(durations_s, 99))


def _check_timing(bundle: Bundle, is_exteroceptive: bool, clock_rate: float) -> str:
    vector = bundle.manifest.test_vectors[0]
    networks: dict[str, tuple[Callable[[], object], float]] = {}
    networks["policy"] = (
        partial(bundle.load_policy_network().step, *vector.get_inputs()),
        _POLICY_BUDGET_MS,
    )
    if is_exteroceptive:
        frames = decode_frames(vector.frames, bundle.cameras)
        networks["encoder"] = (
            partial(bundle.load_encoder_network().encode, frames),
            _ENCODER_BUDGET_MS,
        )
    summary = []
    for name, (function, budget_ms) in networks.items():
        p99_ms = clock_rate * _measure_p99_ms(function)
        summary.append(f"{name} {p99_ms:.2f} of {budget_ms:.0f} ms")
        if p99_ms > budget_ms:
            raise UserError(f"{summary[-1]}. Stop other programs on this computer.")
    return ", ".join(summary)


def run(arguments: argparse.Namespace) -> int:
    """Print a line for each check. Return 1 if any fails."""
    settings = load_settings(arguments.settings, vars(arguments))
    try:
        bundle = _CachingBundle(arguments.bundle)
    except UserError as error:
        print(f"FAIL  {'bundle':<13}{error}")
        return 1
    is_exteroceptive = bool(bundle.manifest.cameras) and arguments.skip != "cameras"
    checks: dict[str, Callable[[], str] | None] = {
        "bundle": lambda: f"{bundle.manifest.stage} {bundle.label}",
        "test vectors": partial(_check_test_vectors, bundle, is_exteroceptive),
        "cameras": partial(_check_cameras, bundle, settings) if is_exteroceptive else None,
        "link": partial(_open_and_check_link, settings) if arguments.skip != "link" else None,
        "timing": partial(_check_timing, bundle, is_exteroceptive, settings.clock_rate),
    }
    failed = False
    for name, check in checks.items():
        try:
            verdict, summary = ("PASS", check()) if check else ("SKIP", "not needed here")
        except UserError as error:
            verdict = "FAIL"
            summary = str(error)
            failed = True
        print(f"{verdict}  {name:<13}{summary}", flush=True)
    return int(failed)
