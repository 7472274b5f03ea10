"""The snapshots on which the safety tests rely."""

import numpy as np


def test_a_restored_harness_continues_like_the_original(snapshots):
    expected = snapshots.restore("armed")
    expected_qpos = expected.robot.cassie.qpos.copy()
    snapshots.restore("walking").advance(0.01)
    actual = snapshots.restore("hanging")
    actual.arm()
    actual.robot._receive_commands()
    assert actual.recorder.commands == expected.recorder.commands
    np.testing.assert_array_equal(actual.robot.cassie.qpos, expected_qpos)
