"""`omniloco train`."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from omniloco_ray.cli.arguments import TrainArguments
from omniloco_ray.cli.job_paths import check_course_paths
from omniloco_ray.cli.progress import open_progress_display
from omniloco_ray.config.loading import (
    BOUNDS,
    PRESETS,
    STAGES,
    Config,
    apply_flags,
    expand_phases,
    load_config,
)
from omniloco_ray.config.robot_loading import load_robot, read_config_robot
from omniloco_ray.config.settings import Settings
from omniloco_ray.distributed.pool import Pool, open_pool
from omniloco_ray.evaluation.jobs import probe_courses
from omniloco_ray.learn.loop import train_stage
from omniloco_ray.learn.provenance import (
    PolicyRecord,
    Provenance,
    build_provenance,
    extend_provenance,
    hash_policy,
    list_terrains,
    read_provenance,
    write_provenance,
)
from omniloco_ray.learn.stage_directory import StageDirectory
from omniloco_ray.learn.stage_spec import StageSpec, check_names, check_same_robot, get_parent_stage
from omniloco_ray.learn.trainer import Counters, Trainer, check_machine
from omniloco_ray.policy.files import (
    SHIPPED_PREFIX,
    StoredPolicy,
    find_policy,
    is_shipped_name,
    read_policy,
)
from omniloco_ray.policy.stages import STAGE_DEFAULTS
from omniloco_ray.robots import CASSIE, RobotModel
from omniloco_ray.storage.files import StateDict
from omniloco_robot.common.console import console
from omniloco_robot.common.schema import UserError, prefix_errors


@dataclass(frozen=True)
class _StageRun:
    stage_spec: StageSpec
    checkpoint: StateDict | None
    """None for a new run."""
    provenance: Provenance


def _find_robot(arguments: TrainArguments, directories: list[StageDirectory]) -> RobotModel:
    """Return the robot of --robot, or else of --config, a resumed run or an input policy."""
    if arguments.robot:
        robot: RobotModel | None = load_robot(arguments.robot)
    else:
        robot = read_config_robot(arguments.config or "default")
    for directory in directories:
        if arguments.resume and directory.config_path.exists():
            stored = read_config_robot(str(directory.config_path)) or CASSIE
            check_same_robot(str(directory.path), stored, robot or stored)
            robot = stored
    if robot:
        return robot
    names = list(_get_policy_names(arguments).values())
    if parent_stage := STAGE_DEFAULTS[directories[0].stage].parent:
        parent_directory = StageDirectory(arguments.out, parent_stage)
        if parent_directory.policy_path.exists():
            names.append(str(parent_directory.path.absolute()))
    # A student whose teacher is missing must not become the shipped teacher's.
    other_configs = (StageDirectory(arguments.out, stage).config_path for stage in STAGES)
    other_robots = filter(None, (read_config_robot(str(path)) for path in other_configs))
    return read_policy(names[0]).spec.robot if names else next(other_robots, CASSIE)


def _describe_robot(robot: RobotModel) -> str:
    low_m, high_m = robot.height_range_m
    return (
        f"The robot '{robot.name}' has {robot.action_size} motors and {robot.mass_kg:.1f} kg, "
        f"stands {robot.standing_height_m:.2f} m high at its base, and gets height commands from "
        f"{low_m:g} to {high_m:g} m."
    )


def _build_config(
    arguments: TrainArguments, directories: list[StageDirectory], robot: RobotModel
) -> Config:
    """Combine the settings. With --resume and no --config, a stage keeps its stored settings."""
    stored_paths = {
        directory.stage: str(directory.config_path)
        for directory in directories
        if arguments.resume and not arguments.config and directory.config_path.exists()
    }
    config = load_config(arguments.config or next(iter(stored_paths.values()), "default"), robot)
    config |= {stage: load_config(path, robot)[stage] for stage, path in stored_paths.items()}
    overrides = arguments.setting_overrides
    for directory in directories:
        config[directory.stage] = apply_flags(config[directory.stage], overrides)
        sources = [stored_paths.get(directory.stage, arguments.config)]
        if "reward" in overrides or "mix" in overrides.get("terrain", {}):
            sources.append("command line")
        with prefix_errors(" or ".join(name for name in sources if name and name not in PRESETS)):
            check_names(config[directory.stage])
    return config


def _get_policy_names(arguments: TrainArguments) -> dict[str, str]:
    """Return the values of --init, --blind and --teacher that were given, by flag."""
    flags = ("init", "blind", "teacher")
    return {flag: str(name) for flag in flags if (name := getattr(arguments, flag))}


def _read_recorded_paths(directory: StageDirectory, names: dict[str, str]) -> dict[str, str]:
    """Return the policy paths of a run without a checkpoint, unless `names` replaces them."""
    provenance = read_provenance(directory.path)
    if not provenance or names.keys() & {"init", "blind"}:
        return {}
    return {flag: policy.path for flag, policy in provenance.policies.items() if policy.path}


def _start_run(
    arguments: TrainArguments, directory: StageDirectory, settings: Settings, robot: RobotModel
) -> _StageRun:
    stage = directory.stage
    names = _get_policy_names(arguments)
    if arguments.resume:
        names = _read_recorded_paths(directory, names) | names
    initial_policy = read_policy(names["init"], stage) if "init" in names else None
    if initial_policy:
        console.print(f"The {stage} starts from {names['init']}.")
    parent: StoredPolicy | None = None
    if parent_stage := get_parent_stage(stage, settings, initial_policy is not None):
        parent_directory = StageDirectory(arguments.out, parent_stage)
        if parent_directory.policy_path.exists():
            names.setdefault(parent_stage, str(parent_directory.path.absolute()))
        if parent_stage not in names and robot != CASSIE:
            raise UserError(
                f"The {stage} of the robot '{robot.name}' needs its {parent_stage} policy, and the "
                f"shipped one is Cassie's. Run 'train {parent_stage}' with this --robot and --out "
                f"first, or name one with --{parent_stage}."
            )
        name = names.setdefault(parent_stage, SHIPPED_PREFIX + parent_stage)
        parent = read_policy(name, parent_stage)
        if is_shipped_name(name):
            name = f"the shipped {name.removeprefix(SHIPPED_PREFIX)}"
        console.print(f"The {stage} builds on {name}.")
    stage_spec = StageSpec(stage, settings, parent, initial_policy, robot=robot)
    stage_spec.check_policies()
    policies = {
        flag: PolicyRecord(path=str(find_policy(names[flag]).resolve()), sha256=hash_policy(policy))
        for flag, policy in stage_spec.get_policies().items()
    }
    return _StageRun(stage_spec, None, build_provenance(policies, list_terrains(settings)))


def _remove_reached_time_bounds(
    arguments: TrainArguments, settings: Settings, counters: Counters
) -> Settings:
    """Unset the stored time bounds that are reached, if the command line gives a bound."""
    overridden = arguments.setting_overrides.keys() & set(BOUNDS)
    if arguments.config or not overridden:
        return settings
    reached = counters.find_reached_bounds(settings).keys()
    return settings.model_copy(update=dict.fromkeys(reached - overridden - {"samples"}))


def _resume_run(
    arguments: TrainArguments,
    directory: StageDirectory,
    stage_spec: StageSpec,
    checkpoint: StateDict,
) -> _StageRun:
    given_policies = {
        flag: read_policy(name) for flag, name in _get_policy_names(arguments).items()
    }
    directory.check_same_policies(stage_spec, given_policies)
    policies = {
        flag: PolicyRecord(path=None, sha256=hash_policy(policy))
        for flag, policy in stage_spec.get_policies().items()
    }
    provenance = build_provenance(policies, list_terrains(stage_spec.settings))
    counters = Counters(**checkpoint["counters"])
    settings = _remove_reached_time_bounds(arguments, stage_spec.settings, counters)
    return _StageRun(
        replace(stage_spec, settings=settings),
        checkpoint,
        extend_provenance(directory.path, provenance),
    )


def _format_bounds(bounds: dict[str, float]) -> str:
    return " and ".join(f"{name} = {bound}" for name, bound in bounds.items())


def _check_new_bounds(runs: list[_StageRun | None]) -> None:
    """Reject a changed bound if every stage has already reached another bound."""
    messages = []
    for run in runs:
        if not (run and run.checkpoint):
            return
        settings = run.stage_spec.settings
        reached = Counters(**run.checkpoint["counters"]).find_reached_bounds(settings)
        if not reached:
            return
        messages += [
            f"The {run.stage_spec.stage} has reached {_format_bounds(reached)}, "
            f"so {name} = {bound} would train nothing. Raise {' and '.join(reached)} too."
            for name in BOUNDS
            if name not in reached
            and (bound := getattr(settings, name)) not in (None, run.checkpoint["settings"][name])
        ]
    if messages:
        raise UserError(messages[0])


def _check_arguments(
    arguments: TrainArguments, directories: list[StageDirectory], config: Config
) -> None:
    """Raise `UserError` for any conflict that can be detected before training starts."""
    if arguments.init and arguments.stage == "all":
        raise UserError("--init starts one stage from a policy. Name that stage instead of 'all'.")
    for stage, defaults in STAGE_DEFAULTS.items():
        if defaults.parent and getattr(arguments, defaults.parent) and arguments.stage != stage:
            raise UserError(f"--{defaults.parent} applies only to 'train {stage}'.")
    if arguments.init and arguments.blind:
        raise UserError("A teacher from --init contains its blind policy. Omit --blind.")
    if arguments.blind and not config["teacher"].network.blind_prior:
        raise UserError("network.blind_prior is false, so --blind would be unused. Omit it.")
    for directory in directories:
        check_course_paths(expand_phases(config[directory.stage]))
        check_machine(directory.stage, config[directory.stage])
    priors = [config[stage].network.blind_prior for stage in ("teacher", "student")]
    if arguments.stage == "all" and priors == [False, True]:
        raise UserError("The teacher has network.blind_prior = false, so the student needs it too.")
    blind_width = config["blind"].network.blind_width
    for directory in directories[1:]:
        settings = config[directory.stage]
        is_explicit = "network.blind_width" in settings.explicit_keys
        if (
            is_explicit
            and settings.network.blind_prior
            and settings.network.blind_width != blind_width
        ):
            raise UserError(
                f"The {directory.stage}'s network.blind_width must be the blind's, {blind_width}."
            )


def _lock_and_restore(
    stack: ExitStack, directory: StageDirectory, settings: Settings, arguments: TrainArguments
) -> _StageRun | None:
    """Lock `directory` until `stack` closes, and return the run to resume, if it has one."""
    stack.enter_context(directory.acquire_lock())
    if directory.contains_run() and not arguments.resume:
        raise UserError(
            f"{directory.path} holds an earlier run. Add --resume, or choose another --out."
        )
    restored = directory.load_last_checkpoint(settings)
    return _resume_run(arguments, directory, *restored) if restored else None


def _train_with_display(
    pool: Pool, stage_spec: StageSpec, checkpoint: StateDict | None, directory: StageDirectory
) -> int | None:
    """Train one stage, and return the number of the signal that interrupted it, if any."""
    with (
        open_progress_display(console, stage_spec.stage) as update_display,
        closing(
            Trainer(stage_spec, pool.make_worker_group, pool.worker_count, checkpoint)
        ) as trainer,
    ):
        signal_number = train_stage(
            trainer, directory, partial(update_display, trainer), probe_courses
        )
    if reached := trainer.counters.find_reached_bounds(stage_spec.settings):
        console.print(
            f"The {stage_spec.stage} has reached {_format_bounds(reached)}, "
            f"with {trainer.counters.samples:,} samples."
        )
    return signal_number


def run(arguments: TrainArguments) -> int:
    """Train the selected stages in order, and return the exit status."""
    stages = STAGES if arguments.stage == "all" else (arguments.stage,)
    directories = [StageDirectory(arguments.out, stage) for stage in stages]
    robot = _find_robot(arguments, directories)
    config = _build_config(arguments, directories, robot)
    _check_arguments(arguments, directories, config)
    if robot != CASSIE:
        console.print(_describe_robot(robot))
    with ExitStack() as stack:
        # Lock every directory first, so that an unusable one is reported before any training.
        resumed_runs = [
            _lock_and_restore(stack, directory, config[directory.stage], arguments)
            for directory in directories
        ]
        _check_new_bounds(resumed_runs)
        pool = None
        for directory in directories:
            stage = directory.stage
            # Popping releases each checkpoint's memory once its stage has ended.
            stage_run = resumed_runs.pop(0) or _start_run(
                arguments, directory, config[stage], robot
            )
            stage_spec = stage_run.stage_spec
            checkpoint = stage_run.checkpoint
            if checkpoint:
                samples = checkpoint["counters"]["samples"]
                console.print(f"The {stage} resumes after {samples:,} samples.")
            for key, value_range in stage_spec.find_limited_ranges().items():
                console.print(f"The teacher's range limits {key} to {list(value_range)}.")
            config[stage] = stage_spec.settings
            pool = pool or stack.enter_context(open_pool(stage_spec.settings.workers))
            directory.write_config(config, stage_spec.robot)
            write_provenance(directory.path, stage_run.provenance)
            if signal_number := _train_with_display(pool, stage_spec, checkpoint, directory):
                console.print(f"Saved {directory.path}. Add --resume to continue.")
                return 128 + signal_number
            console.print(f"Saved {directory.policy_path}")
    return 0
