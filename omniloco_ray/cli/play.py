"""`omniloco play`. Modules that import MuJoCo are imported late, once its backend is chosen."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.progress import track

from omniloco_ray.cli.arguments import PlayArguments
from omniloco_ray.evaluation import protocol
from omniloco_ray.evaluation.command_ranges import (
    describe_untrained_commands,
    find_untrained_commands,
)
from omniloco_ray.evaluation.task import EPISODE_S
from omniloco_ray.policy.files import load_policy
from omniloco_ray.policy.networks import Policy
from omniloco_ray.process import configure_single_core
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.policy_watcher import PolicyWatcher
from omniloco_ray.rendering.recording import RecordingPlayer
from omniloco_ray.rendering.report_episodes import record_report_episode
from omniloco_ray.rendering.views import VIEWS
from omniloco_ray.sim.graphics import (
    has_display,
    import_mujoco,
    require_library,
    use_offscreen_backend,
)
from omniloco_ray.storage.files import check_writable
from omniloco_robot.common.console import console
from omniloco_robot.common.joints import POLICY_STEP_S
from omniloco_robot.common.schema import UserError

_VIEWER_DURATION_S = 86_400
_VIDEO_SIZES = {".mp4": (960, 540), ".gif": (640, 360)}
_WEIGHTS_POLL_S = 1.0
# Each flag, and the flag that it needs.
_REQUIRED_FLAGS = {
    "port": "web",
    "size": "video",
    "plain": "video",
    "episode": "report",
    "report": "episode",
}
_EXCLUSIVE_FLAGS = (("web", "video"), *(("episode", flag) for flag in ("command", "seed", "sim")))


def _check_flags(arguments: PlayArguments) -> None:
    given = arguments.model_fields_set
    for flag, required_flag in _REQUIRED_FLAGS.items():
        if flag in given and required_flag not in given:
            raise UserError(f"--{flag} needs --{required_flag}.")
    for flag, other_flag in _EXCLUSIVE_FLAGS:
        if {flag, other_flag} <= given:
            raise UserError(f"--{flag} cannot be combined with --{other_flag}.")
    video = arguments.video
    if video and video.suffix.lower() not in _VIDEO_SIZES:
        raise UserError(f"--video must end in .mp4 or .gif, not '{video.name}'.")


def _prepare_graphics(arguments: PlayArguments) -> None:
    if arguments.video:
        use_offscreen_backend()
        return
    if not arguments.web:
        if not has_display():
            raise UserError(
                "There is no screen for the viewer. Add --web to use a browser, or "
                "--video clip.mp4 to record."
            )
        if sys.platform == "linux":
            require_library("GL", "The viewer", "libgl1")
    import_mujoco()


def _wait_for_policy(watcher: PolicyWatcher) -> Policy:
    if not (policy := watcher.load_if_changed()):
        console.print(f"Waiting for the first weights in {watcher.name}")
    while not policy:
        time.sleep(_WEIGHTS_POLL_S)
        try:
            policy = watcher.load_if_changed()
        except UserError as error:
            console.print(str(error))
    return policy


def _start_playback(arguments: PlayArguments, policy: Policy) -> Playback:
    terrain, command = arguments.terrain, arguments.command
    untrained_commands = find_untrained_commands(policy.spec, [terrain])
    if untrained_commands and not command:
        console.print(describe_untrained_commands(arguments.policy, untrained_commands))
    task_duration_s = EPISODE_S if command else protocol.get_task(terrain).duration_s
    duration_s = (arguments.seconds or task_duration_s) if arguments.video else _VIEWER_DURATION_S
    options = PlaybackOptions(terrain, command, duration_s, arguments.seed, arguments.sim)
    return Playback(policy, options)


def _describe_source(arguments: PlayArguments, source: Playback | RecordingPlayer) -> str:
    terrain = Path(arguments.terrain).stem
    if isinstance(source, Playback):
        return f"omniloco {source.policy.spec.stage} on {terrain}"
    return f"{Path(arguments.policy).name} on {terrain}, episode {arguments.episode}"


def _record_video(arguments: PlayArguments, path: Path, source: Playback | RecordingPlayer) -> None:
    from omniloco_ray.rendering.video import FRAME_HZ, render_frames, write_video

    if isinstance(source, Playback):
        snapshots, duration_s = source.run_episode(), source.options.duration_s
    else:
        snapshots, duration_s = iter(source.snapshots), len(source.snapshots) * POLICY_STEP_S
    caption = None if arguments.plain else _describe_source(arguments, source)
    width, height = arguments.size or _VIDEO_SIZES[path.suffix.lower()]
    frames = render_frames(
        source.terrain, snapshots, caption, (width, height), VIEWS[arguments.view]
    )
    frame_count = duration_s * FRAME_HZ
    write_video(path, track(frames, "Rendering", frame_count, console=console, transient=True))
    console.print(f"Video: {path}")


def _serve_viewer(
    arguments: PlayArguments, source: Playback | RecordingPlayer, watcher: PolicyWatcher | None
) -> None:
    from omniloco_ray.rendering.web.live_session import LiveSession
    from omniloco_ray.rendering.web.recorded_session import RecordedSession
    from omniloco_ray.rendering.web.server import HOST, open_server
    from omniloco_ray.rendering.web.viewer import Session, WebViewer

    make_session: Callable[..., Session]
    if isinstance(source, Playback):
        assert watcher
        make_session = partial(LiveSession, playback=source, watcher=watcher)
        duration_s = arguments.seconds
    else:
        caption = _describe_source(arguments, source)
        make_session, duration_s = partial(RecordedSession, player=source, caption=caption), None
    with open_server(arguments.port) as server:
        viewer = WebViewer(server, make_session, VIEWS[arguments.view])
        port = server.get_port()
        console.print(f"Open http://{HOST}:{port} in a browser. Ctrl-C stops the viewer.")
        console.print(f"From another computer, first run: ssh -L {port}:{HOST}:{port} THIS_HOST")
        timing = viewer.run(duration_s)
    console.print(
        f"Simulated {duration_s} s in {timing.wall_s:.1f} s, with {timing.cpu_s:.1f} CPU seconds."
    )


def _open_window(arguments: PlayArguments, source: Playback | RecordingPlayer) -> None:
    from omniloco_ray.rendering.viewer import KEY_HELP, run_viewer

    if isinstance(source, Playback):
        console.print(KEY_HELP)
    run_viewer(source, VIEWS[arguments.view])


def run(arguments: PlayArguments) -> int:
    """Run a viewer or write the video, and return the exit status."""
    _check_flags(arguments)
    protocol.check_task_name(arguments.terrain)
    # Threads do not speed up one environment, and the renderer needs the cores.
    configure_single_core()
    watcher = PolicyWatcher(arguments.policy) if arguments.web else None
    policy = _wait_for_policy(watcher) if watcher else load_policy(arguments.policy)
    _prepare_graphics(arguments)
    if arguments.video:
        check_writable(arguments.video)
    source: Playback | RecordingPlayer
    if arguments.report and arguments.episode is not None:
        recording = record_report_episode(
            arguments.report, arguments.policy, arguments.terrain, arguments.episode
        )
        source = RecordingPlayer(recording.terrain, recording.select_last(arguments.seconds))
    else:
        source = _start_playback(arguments, policy)
    if arguments.video:
        _record_video(arguments, arguments.video, source)
    elif arguments.web:
        _serve_viewer(arguments, source, watcher)
    else:
        _open_window(arguments, source)
    return 0
