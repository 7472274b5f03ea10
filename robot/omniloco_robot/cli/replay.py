"""`omniloco-robot replay`."""

import argparse
from collections.abc import Iterator

from omniloco_robot.common.bundle import ACTION_TOLERANCE_RAD, Bundle
from omniloco_robot.common.schema import UserError, prefix_errors
from omniloco_robot.control.log_reader import LogReader
from omniloco_robot.control.replay import ReplayResult, replay_log


def _describe_limitations(reader: LogReader, bundle: Bundle, result: ReplayResult) -> Iterator[str]:
    if reader.bundle_label not in ("", bundle.label):
        yield f"The log is from bundle {reader.bundle_label}, not from this one ({bundle.label})."
        if bundle.manifest.cameras and reader.has_embeddings:
            yield (
                "Its embeddings are from that bundle's encoder, so the difference is meaningful "
                "only if both have the same encoder."
            )
        elif bundle.manifest.cameras and not reader.has_vision:
            yield "A blind policy wrote it, so only this student's blind action is compared."
    if reader.damaged_row_count:
        yield (
            f"Skipped {reader.damaged_row_count} truncated or damaged rows, the first at "
            f"{reader.first_damage}."
        )
    if result.after_gap_count:
        yield (
            f"Cannot repeat {result.after_gap_count} steps: an earlier row of their walk is "
            "missing, damaged or out of order, so the policy's hidden state is unknown."
        )
    if result.no_embedding_count:
        yield (
            f"Cannot repeat {result.no_embedding_count} steps: they used vision, and this log has "
            "no embeddings. Record a new log with this version of 'omniloco-robot run'."
        )


def run(arguments: argparse.Namespace) -> int:
    """Print the difference between the bundle's targets and the log's. Return 1 if they differ."""
    bundle = Bundle(arguments.bundle)
    try:
        with (
            arguments.log.open(encoding="utf-8-sig", errors="replace") as file,
            prefix_errors(str(arguments.log)),
        ):
            reader = LogReader(file)
            result = replay_log(reader, bundle)
    except OSError as error:
        raise UserError(
            f"Cannot read {arguments.log}: {error.strerror}. Name a CSV file that "
            "'omniloco-robot run' wrote."
        ) from error
    for line in _describe_limitations(reader, bundle, result):
        print(line)
    step_count = result.compared_count + result.after_gap_count + result.no_embedding_count
    if not result.compared_count:
        raise UserError(
            f"{arguments.log} has {step_count} readable walking steps, and none can be repeated."
        )
    is_match = result.max_error_rad <= ACTION_TOLERANCE_RAD
    print(
        f"{'MATCH' if is_match else 'MISMATCH'}: over {result.compared_count} of {step_count} "
        f"walking steps, the targets differ by at most {result.max_error_rad:.2e} rad "
        f"({result.max_error_motor} at {result.max_error_time_s:.2f} s), "
        f"RMS {result.rms_error_rad:.2e} rad."
    )
    return int(not is_match)
