import numpy as np

from omniloco_ray.evaluation.jobs import plan_jobs, run_job
from omniloco_ray.policy.files import read_policy
from omniloco_ray.rendering.recording import RecordingPlayer, record_episode


def test_hits_are_counted_as_in_the_evaluation_and_marked_on_a_riser():
    jobs = plan_jobs(read_policy("blind-terrain"), "flight", 1, 0, "fast")
    [record] = records = run_job(jobs[0])
    recording = record_episode(jobs, records, 0)
    player = RecordingPlayer(recording.terrain, recording.snapshots)
    assert player.hits == []
    player.seek_time(record["seconds"])

    toe_hits = [hit for hit in player.hits if hit.part.endswith("toe")]
    conrod_hits = [hit for hit in player.hits if hit.part.endswith("conrod")]
    assert len(toe_hits) == record["toe_hits"] > 0
    assert len(conrod_hits) == record["conrod_hits"] > 0
    risers_m = np.unique(recording.terrain.boxes[:, :2])
    for hits in (toe_hits, conrod_hits):
        assert np.median([np.abs(hit.position_m[0] - risers_m).min() for hit in hits]) < 0.03
