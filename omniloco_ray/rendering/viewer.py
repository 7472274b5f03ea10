"""MuJoCo's interactive viewer for a playback, with keyboard control of the command."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import glfw
import mujoco
import mujoco.viewer
import numpy as np

from omniloco_ray.rendering.pacer import Pacer
from omniloco_ray.rendering.playback import COMMAND_INCREMENTS, Playback
from omniloco_ray.rendering.recording import RecordingPlayer
from omniloco_ray.rendering.robot_visuals import add_annotations, add_robot
from omniloco_ray.rendering.scene import RenderScene, reset_camera
from omniloco_ray.rendering.views import View

_CAMERA_GAIN = 0.08
# The viewer reserves the letter keys for its own options.
_COMMAND_KEYS = (
    (glfw.KEY_UP, glfw.KEY_DOWN),
    (glfw.KEY_LEFT, glfw.KEY_RIGHT),
    (glfw.KEY_HOME, glfw.KEY_END),
    (glfw.KEY_INSERT, glfw.KEY_DELETE),
)
_COMMAND_INCREMENTS = {
    key: sign * increment
    for keys, increment in zip(_COMMAND_KEYS, np.diag(COMMAND_INCREMENTS), strict=True)
    for key, sign in zip(keys, (1, -1), strict=True)
}
KEY_HELP = (
    "Arrows: walk. Home, End: turn. Insert, Delete: height. Space: step in place. Enter: restart."
)


def handle_key(playback: Playback, key: int) -> None:
    """Apply the action bound to the GLFW key code `key`, if any."""
    if key in _COMMAND_INCREMENTS:
        playback.set_command(playback.command + _COMMAND_INCREMENTS[key])
    elif key == glfw.KEY_SPACE:
        playback.stop_walking()
    elif key == glfw.KEY_ENTER:
        playback.reset()


@contextmanager
def _open_window(
    scene: RenderScene, key_callback: Callable[[int], None]
) -> Iterator[mujoco.viewer.Handle]:
    existing_threads = set(threading.enumerate())
    viewer = mujoco.viewer.launch_passive(
        scene.model, scene.data, key_callback=key_callback, show_left_ui=False, show_right_ui=False
    )
    viewer_threads = set(threading.enumerate()) - existing_threads
    try:
        yield viewer
    finally:
        viewer.close()
        # If Python exits while the viewer still draws its last frame, it hangs in GLFW.
        for thread in viewer_threads:
            thread.join()


def run_viewer(source: Playback | RecordingPlayer, view: View) -> None:
    """Run in real time until the window closes. An episode that has ended restarts."""
    scene = RenderScene(source.terrain)
    key_help = KEY_HELP if isinstance(source, Playback) else ""
    # Keys arrive on the viewer's own thread.
    keys: queue.SimpleQueue[int] = queue.SimpleQueue()
    with _open_window(scene, keys.put) as viewer:
        reset_camera(viewer.cam, source.snapshot, view)
        pacer = Pacer()
        while viewer.is_running():
            if isinstance(source, Playback):
                while not keys.empty():
                    handle_key(source, keys.get())
                if not source.env.running[0]:
                    source.reset()
            source.step()
            snapshot = source.snapshot
            with viewer.lock():
                scene.track_robot(viewer.cam, snapshot, _CAMERA_GAIN)
                viewer.user_scn.ngeom = 0
                add_robot(viewer.user_scn, snapshot)
                add_annotations(viewer.user_scn, snapshot, source.hits)
            text = f"{snapshot.describe_status()}\n{snapshot.describe_command()}\n{key_help}"
            viewer.set_texts((None, mujoco.mjtGridPos.mjGRID_BOTTOMLEFT, text, ""))
            viewer.sync()
            pacer.wait_for_next_step()
