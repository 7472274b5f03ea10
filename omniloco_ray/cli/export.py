"""`omniloco export`."""

from omniloco_ray.cli.arguments import ExportArguments
from omniloco_ray.policy.export import export_policy
from omniloco_ray.policy.files import load_policy
from omniloco_robot.common.console import console


def run(arguments: ExportArguments) -> int:
    """Write the policy's bundle and return the exit status."""
    bundle = export_policy(load_policy(arguments.policy), arguments.out)
    console.print(f"Wrote the {bundle.manifest.stage} bundle {bundle.label} to {bundle.directory}")
    if robot_name := bundle.manifest.robot.get("name"):
        console.print(
            f"omniloco-robot drives only Cassie, so '{robot_name}' needs its own runtime."
        )
    return 0
