"""`omniloco-robot replay` on rehearsals' logs, and on damaged or resaved copies of them."""

import re
from contextlib import closing

import pandas
import pytest

from omniloco_robot.cli import main
from omniloco_robot.common.bundle import Bundle
from omniloco_robot.control.log import StepLog
from tests.support.paths import ROOT
from tests.support.runtime_harness import LockstepHarness

RELEASED_LOG = ROOT / "tests/data/robot-log-1.csv"
RELEASED_STUDENT = ROOT / "tests/data/bundle-student-1"


def write_log(directory, bundle, steps):
    with closing(StepLog(directory, bundle.label)) as log:
        for step in steps:
            log.append_step(step)
    return log.path


@pytest.fixture(scope="module")
def student_log(tmp_path_factory, student_bundle):
    """Two walks. Vision fades out during the first, and the log ends during the second."""
    with closing(LockstepHarness(student_bundle, "pd")) as harness:
        for is_vision_lost in (True, False):
            harness.is_vision_alive = True
            harness.hang()
            harness.arm()
            harness.apply_event(forward=0.5)
            harness.advance(0.55)
            harness.is_vision_alive = not is_vision_lost
            harness.advance(0.7 * is_vision_lost)
    return write_log(tmp_path_factory.mktemp("log"), student_bundle, harness.steps)


@pytest.fixture
def blind_log(tmp_path, snapshots, blind_bundle):
    return write_log(tmp_path, blind_bundle, snapshots.restore("walking").steps)


@pytest.fixture
def replay(capsys, tmp_path, student_bundle):
    def run_replay(log, bundle=student_bundle):
        """Return the exit status and output for a path, a file's bytes or a table."""
        if isinstance(log, pandas.DataFrame):
            log = log.to_csv(index=False).encode()
        if isinstance(log, bytes):
            (tmp_path / "copy.csv").write_bytes(log)
            log = tmp_path / "copy.csv"
        return main(["replay", str(log), str(bundle.directory)]), "".join(capsys.readouterr())

    return run_replay


def select_walking_rows(path):
    return pandas.read_csv(path).query("mode == 'walking'")


def select_released_columns(path):
    return pandas.read_csv(path).loc[:, :"bundle"]


def assert_match(result, compared_count):
    exit_status, text = result
    match = re.search(r"^MATCH: over (\d+) of .* at most (\S+) rad", text, re.M)
    assert exit_status == 0 and int(match[1]) == compared_count and float(match[2]) < 1e-4, text
    return text


def test_a_students_log_replays_through_a_loss_of_vision_and_a_second_arming(student_log, replay):
    rows = select_walking_rows(student_log)
    assert (rows["policy_step"] == 0).sum() == 2 and rows["sight"].nunique() > 20
    assert len(assert_match(replay(student_log), len(rows)).splitlines()) == 1


def test_a_blind_log_replays_also_with_only_the_released_columns(blind_log, blind_bundle, replay):
    for log in (blind_log, select_released_columns(blind_log)):
        assert_match(replay(log, blind_bundle), len(select_walking_rows(blind_log)))
    text = assert_match(replay(select_released_columns(blind_log).drop([30, 31]), blind_bundle), 17)
    assert "hidden state is unknown" in text


def test_the_released_columns_keep_their_positions(student_log):
    assert list(select_released_columns(student_log)) == list(pandas.read_csv(RELEASED_LOG))


def test_a_changed_target_is_located(student_log, replay):
    table = pandas.read_csv(student_log)
    table.loc[30, "right-knee_target_rad"] += 2e-4
    exit_status, text = replay(table)
    assert exit_status == 1 and text.startswith("MISMATCH")
    assert f"2.00e-04 rad (right-knee at {table['time_s'][30]:.2f} s)" in text


@pytest.mark.parametrize("column", ["embedding_5", "gyro_y_rad_s", "forward_m_s", "sight"])
def test_each_kind_of_input_is_used(student_log, replay, column):
    table = pandas.read_csv(student_log)
    table.loc[30, column] -= 0.5
    assert replay(table)[0] == 1


def test_without_embeddings_only_the_steps_without_vision_are_repeated(student_log, replay):
    weights = select_walking_rows(student_log)["sight"]
    text = assert_match(replay(select_released_columns(student_log)), (weights == 0).sum())
    assert f"Cannot repeat {(weights > 0).sum()} steps: they used vision" in text
    exit_status, text = replay(RELEASED_LOG, Bundle(RELEASED_STUDENT))
    assert exit_status == 2 and "Cannot repeat 30 steps: they used vision" in text
    assert "damaged" not in text and "none can be repeated" in text


def test_another_bundle_is_named_and_compared(student_log, blind_bundle, student_bundle, replay):
    for bundle in (blind_bundle, Bundle(RELEASED_STUDENT)):
        exit_status, text = replay(student_log, bundle)
        assert exit_status == 1 and f"from bundle {student_bundle.label}, not" in text
        assert ("that bundle's encoder" in text) == (bundle is not blind_bundle)


def test_a_student_repeats_its_blind_policys_log(blind_log, replay):
    text = assert_match(replay(blind_log), len(select_walking_rows(blind_log)))
    assert "only this student's blind action" in text


@pytest.mark.parametrize("padding", [b"", b"\0" * 4096])
@pytest.mark.parametrize("cut_bytes", [3, 4, 5, 700, 2000])
def test_a_log_that_a_crash_cut_off_replays_up_to_its_last_row(
    student_log, replay, cut_bytes, padding
):
    result = replay(student_log.read_bytes()[:-cut_bytes] + padding)
    assert len(assert_match(result, len(select_walking_rows(student_log)) - 1).splitlines()) > 1


@pytest.mark.parametrize("fault", ["deleted", "blank", "text", "joined"])
def test_after_a_lost_row_replay_resumes_at_the_next_arming(student_log, replay, fault):
    lines = student_log.read_bytes().splitlines(keepends=True)
    lines[31] = {
        "deleted": b"",
        "blank": lines[31].replace(b",0.875,", b",,"),
        "text": lines[31].replace(b",0.875,", b",#VALUE!,"),
        "joined": lines[31][:500],
    }[fault]
    rows = select_walking_rows(student_log)
    _, second_start = rows.index[rows["policy_step"] == 0]
    expected_count = ((rows.index < 30) | (rows.index >= second_start)).sum()
    text = assert_match(replay(b"".join(lines)), expected_count)
    assert "hidden state is unknown" in text and ("line 32" in text) == (fault != "deleted")


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "utf-8-sig", "lineterminator": "\r\n", "index": False, "quoting": 1},
        {"sep": ";", "decimal": ",", "encoding": "cp1252", "index": False},
        {"sep": "\t", "float_format": "%.6E", "index": False},
    ],
)
def test_a_log_that_a_spreadsheet_saved_replays(student_log, replay, tmp_path, options):
    table = pandas.read_csv(student_log)
    table.reindex(range(len(table) + 2)).to_csv(tmp_path / "saved.csv", **options)
    text = assert_match(replay(tmp_path / "saved.csv"), len(select_walking_rows(student_log)))
    assert len(text.splitlines()) == 1


def test_an_unusable_log_gives_a_one_line_error(student_log, replay, tmp_path):
    table = pandas.read_csv(student_log)
    for log, message in (
        (tmp_path / "missing.csv", "No such file"),
        (b"", "no column time_s"),
        (RELEASED_STUDENT / "policy.onnx", "no column time_s"),
        (table.drop(columns="embedding_127"), "no column embedding_127"),
        (table.assign(format_version=2), "Upgrade omniloco-robot"),
        (table.head(5), "has 0 readable walking steps"),
    ):
        exit_status, text = replay(log)
        assert exit_status == 2 and message in text and len(text.splitlines()) == 1
