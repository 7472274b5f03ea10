from types import SimpleNamespace

import pytest

from omniloco_ray.rendering import pacer


@pytest.mark.parametrize(
    ("durations_s", "expected_s"),
    [([0.03, 0.005] * 25, 1.0), ([1.02] + [0] * 49, 1.9)],
    ids=["slow steps are made up for", "a stall is not"],
)
def test_steps_take_real_time(monkeypatch, durations_s, expected_s):
    elapsed_s = []
    clock = SimpleNamespace(monotonic=lambda: sum(elapsed_s), sleep=elapsed_s.append)
    monkeypatch.setattr(pacer, "time", clock)
    step_pacer = pacer.Pacer()
    for duration_s in durations_s:
        clock.sleep(duration_s)
        step_pacer.wait_for_next_step()
    assert clock.monotonic() == pytest.approx(expected_s)
