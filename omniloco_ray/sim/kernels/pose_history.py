"""The ring of recent poses from which delayed sensors read."""

from omniloco_ray.sim.kernels import Record, inline_function, model
from omniloco_ray.sim.kernels.records import POSE_HISTORY_LENGTH
from omniloco_ray.sim.kernels.vectors import load, store


@inline_function
def record_pose(env: Record) -> None:
    """Append the robot's pose, replacing the oldest."""
    env.episode.newest_pose = (env.episode.newest_pose + 1) % POSE_HISTORY_LENGTH
    robot, pose = env.robot, env.poses[env.episode.newest_pose]
    store(pose.position, load(robot.position))
    for component in range(4):
        pose.orientation[component] = robot.orientation[component]
    for joint in range(model.joint_count):
        pose.angles[joint] = robot.angles[joint]


@inline_function
def get_delayed_pose(env: Record, delay_steps: int) -> Record:
    """Return the pose of `delay_steps` policy steps ago."""
    return env.poses[(env.episode.newest_pose - delay_steps) % POSE_HISTORY_LENGTH]
