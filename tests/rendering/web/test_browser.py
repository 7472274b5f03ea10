"""The viewer in headless Chromium. The tests step the simulation, so nothing depends on speed."""

import io
import shutil
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
from PIL import Image

from omniloco_ray.policy.files import POLICY_FILE, find_policy
from omniloco_ray.rendering.playback import Playback, PlaybackOptions
from omniloco_ray.rendering.policy_watcher import PolicyWatcher
from omniloco_ray.rendering.recording import RecordingPlayer, record_episode
from omniloco_ray.rendering.views import VIEWS
from omniloco_ray.rendering.web.live_session import LiveSession
from omniloco_ray.rendering.web.recorded_session import RecordedSession
from omniloco_ray.rendering.web.server import open_server
from omniloco_ray.rendering.web.viewer import WebViewer
from tests.rendering.test_recording import run_cell

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium")]

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]
# The browser renders in software, at a cost for each pixel.
PAGE_OPTIONS = {"viewport": {"width": 880, "height": 800}, "device_scale_factor": 0.5}
TIMEOUT_S = 120
MARKUP = "<b id=markup>run"


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=CHROMIUM, args=CHROMIUM_FLAGS)
        yield chromium
        chromium.close()


class Driver:
    """A page and the viewer behind it."""

    def __init__(self, page, viewer):
        self.page, self.viewer, self.session = page, viewer, viewer.session

    def wait_until(self, condition):
        """Handle input, without stepping, until `condition` holds."""
        deadline_s = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline_s
            self.page.wait_for_timeout(100)
            self.viewer.update(is_idle=True)

    def run_steps(self, count):
        for _ in range(count):
            self.viewer.update()

    def wait_for_text(self, name, text):
        block = self.page.locator(f"#omniloco-{name}")
        self.wait_until(lambda: text in "".join(block.all_text_contents()))

    def click_button(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def select_option(self, label, option):
        self.page.get_by_role("combobox", name=label).click()
        self.page.get_by_role("option", name=option, exact=True).click()

    def get_number_field(self, index):
        return self.page.locator("input[inputmode=decimal]:visible").nth(index)

    def measure_coverage(self, is_selected):
        """Return the fraction of the 3D view whose red, green and blue pass `is_selected`."""
        png = self.page.screenshot(clip={"x": 260, "y": 250, "width": 280, "height": 400})
        return is_selected(*np.array(Image.open(io.BytesIO(png)).convert("RGB"), int).T).mean()


@contextmanager
def open_viewer(browser, make_session):
    """Yield a `Driver`; then check that the page raised no error and asked no other server."""
    urls, errors = [], []
    with open_server(0) as server, browser.new_page(**PAGE_OPTIONS) as page:
        viewer = WebViewer(server, make_session, VIEWS["oblique"])
        address = f"127.0.0.1:{server.get_port()}"
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.on("request", lambda request: urls.append(request.url))
        page.on("websocket", lambda websocket: urls.append(websocket.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"http://{address}")
        page.wait_for_selector("#omniloco-status")
        yield Driver(page, viewer)
    assert urls and not [url for url in urls if address not in url and not url.startswith("data:")]
    assert not errors


def make_live_session(server, policy_name, command):
    watcher = PolicyWatcher(policy_name)
    playback = Playback(watcher.load_if_changed(), PlaybackOptions("flat", command, 600, 0, "fast"))
    return LiveSession(server, playback, watcher)


def test_the_user_steers_pushes_blanks_cameras_and_switches(browser):
    make_session = partial(make_live_session, policy_name="student", command=[0, 0, 0])
    with open_viewer(browser, make_session) as driver:
        page, session = driver.page, driver.session
        driver.wait_until(lambda: driver.measure_coverage(lambda r, g, b: r > b + 80) > 0.03)
        assert driver.measure_coverage(lambda r, g, b: b > r + 30) < 0.1

        page.keyboard.press("j")
        driver.wait_until(lambda: driver.get_number_field(1).input_value() == "0.1")
        driver.get_number_field(0).fill("0.6")
        driver.get_number_field(3).fill("0.8")
        page.get_by_label("left", exact=True).check()
        driver.click_button("right")
        # Input is handled in order, and the push starts in the step after it arrives.
        driver.wait_until(lambda: driver.run_steps(1) or session.snapshot.state["push"].any())
        np.testing.assert_allclose(session.snapshot.state["push"], [0, -200, 0], atol=60)
        driver.run_steps(100)
        snapshot = session.snapshot
        np.testing.assert_allclose(snapshot.command, [0.6, 0.1, 0, 0.8])
        assert snapshot.position_m[0] > 0.5
        is_blank = ~snapshot.sensor_input.any(axis=(1, 2))
        assert np.compress(is_blank, list(snapshot.cameras.mounts)).tolist() == ["left"]
        driver.wait_until(lambda: page.locator("img[src^='blob:']").count() == 5)

        driver.select_option("Terrain", "flight")
        driver.wait_until(lambda: len(session.terrain.boxes))
        driver.get_number_field(0).fill("0.5")
        driver.select_option("Policy", "blind")
        driver.wait_until(lambda: not page.get_by_label("left", exact=True).count())
        while not session.hits:
            assert session.snapshot.time_s < 5
            driver.run_steps(1)
        page.get_by_label("Pause").check()
        driver.run_steps(6)
        driver.wait_for_text("hits", session.hits[0].part)
        driver.wait_until(lambda: page.locator("img[src^='blob:']").count() == 1)
        driver.wait_until(lambda: driver.measure_coverage(lambda r, g, b: b > r + 30) > 0.2)
        step_count = session.snapshot.step_count
        driver.run_steps(5)
        assert session.snapshot.step_count == step_count


def test_new_weights_are_followed_past_a_broken_file_and_names_stay_text(browser, tmp_path):
    path = tmp_path / MARKUP / POLICY_FILE
    path.parent.mkdir()
    shutil.copyfile(find_policy("blind"), path)
    make_session = partial(make_live_session, policy_name=str(path.parent), command=None)
    with open_viewer(browser, make_session) as driver:
        content = find_policy("teacher").read_bytes()
        path.write_bytes(content[:1000])
        driver.wait_for_text("error", f"{path} is truncated")
        driver.wait_for_text("weights", str(path))
        assert not driver.page.locator("#markup").count()
        driver.run_steps(4)
        assert driver.session.snapshot.step_count == 4
        assert driver.session.snapshot.sensor_input is None

        path.write_bytes(content)
        driver.wait_until(lambda: not driver.page.locator("#omniloco-error").count())
        driver.run_steps(1)
        assert driver.session.snapshot.sensor_input.ndim == 2


def test_the_time_slider_moves_through_a_recorded_episode(browser):
    recording = record_episode(*run_cell("blind", "flat", 1), 0)
    player = RecordingPlayer(recording.terrain, recording.snapshots)
    with open_viewer(browser, partial(RecordedSession, player=player, caption=MARKUP)) as driver:
        driver.wait_for_text("caption", MARKUP)
        driver.get_number_field(0).fill("1.5")
        driver.wait_until(lambda: driver.session.snapshot is recording.snapshots[75])
        driver.run_steps(5)
        driver.wait_until(lambda: driver.get_number_field(0).input_value() == "1.6")
