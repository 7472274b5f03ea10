"""Each subcommand's arguments, as a typed model.

A field's docstring is its help text, and its `title` is the placeholder for its value (one word
for each value of a fixed-length list). Importing this module must load no numerical library.
"""

import argparse
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import CliPositionalArg

from omniloco_ray.cli.job_paths import parse_output_path
from omniloco_ray.policy.stages import Stage
from omniloco_robot.common.schema import SettingsModel, expand_user_path

InputPath = Annotated[Path, BeforeValidator(expand_user_path)]
OutputPath = Annotated[Path, BeforeValidator(parse_output_path)]
Seed = Annotated[int, Field(ge=0, le=2**63)]
Simulator = Literal["reference", "fast"]
# H.264's chroma planes have half the resolution.
_PixelCount = Annotated[int, Field(ge=128, le=4096, multiple_of=2)]
WorkerCount = Annotated[
    int | None,
    Field(
        ge=0, le=10_000, description="Ray workers (default: the free CPUs); 0 runs in this process."
    ),
]

_POLICY_HELP = "A shipped policy's name, a stage directory or a policy file."
_TERRAIN_HELP = (
    "flat, hills, easy, ridge-hard, stair-hard, block-hard, low, heights, step, flight, "
    "another course of the field suite, a course file or module:function."
)


class ExtendList(argparse.Action):
    """Accumulate the distinct values of a repeated list flag, which replace its default."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        previous = getattr(namespace, self.dest, self.default)
        combined = values if previous is self.default else [*previous, *values]
        setattr(namespace, self.dest, list(dict.fromkeys(combined)))


def make_integer_argument(low: int, high: int) -> dict[str, Any]:
    """Return the `add_argument` keywords for an integer from `low` to `high` inclusive."""

    # argparse prints the function's name: "invalid integer value".
    def integer(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high:,}, got {text}")
        return int(text)

    return {"type": integer, "metavar": "N"}


class CommandArguments(SettingsModel):
    """Base of the argument models. A subclass's docstring is the subcommand's summary."""

    subcommand: ClassVar[str]
    common_settings: ClassVar[tuple[str, ...]] = ()
    """The top-level settings that `--help` lists. `--help-settings` lists all."""
    reserved_settings: ClassVar[tuple[str, ...]] = ()
    """The sections that get no flag for a whole table. Their fields keep theirs."""
    setting_overrides: dict[str, Any] = Field({})
    """Nested, unvalidated values of the setting flags that were given."""

    @classmethod
    def load_settings_model(cls) -> type[SettingsModel] | None:
        """Import and return the model whose fields the subcommand accepts as dotted flags."""
        return None


class TrainArguments(CommandArguments):
    """Train the blind policy, the teacher or the student."""

    subcommand = "train"
    common_settings = ("samples", "minutes", "core_minutes", "workers", "sim", "seed")

    stage: CliPositionalArg[Literal[Stage, "all"]]
    """blind, teacher, student or all."""
    out: OutputPath = Field(title="DIR")
    """Output directory, with a subdirectory for each stage."""
    config: str | None = Field(None, title="PRESET|FILE")
    """quick, default, blind-terrain, paper or a TOML file."""
    robot: str | None = Field(None, title="FILE")
    """A robot file, which names an MJCF model (default: the input policy's robot, or Cassie)."""
    resume: bool = False
    """Resume from the last checkpoint."""
    init: str | None = Field(None, title="POLICY")
    """Initial policy, of the same stage: a shipped name, a stage directory or a policy file."""
    blind: str | None = Field(None, title="POLICY")
    """The blind policy that the teacher builds on."""
    teacher: str | None = Field(None, title="POLICY")
    """The teacher that the student imitates."""

    @classmethod
    def load_settings_model(cls) -> type[SettingsModel]:
        from omniloco_ray.config.settings import Settings

        return Settings


class EvalArguments(CommandArguments):
    """Score policies under the evaluation protocol."""

    subcommand = "eval"
    # `--episode` is more likely a misspelt `--episodes`.
    reserved_settings = ("episode",)

    policies: CliPositionalArg[list[str]] = Field(title="POLICY", description=_POLICY_HELP)
    terrain: list[str] = Field(
        [],
        title="NAME|FILE",
        description=f"{_TERRAIN_HELP} field is the whole suite. "
        "(default: those up to flight, except low)",
    )
    episodes: int = Field(100, ge=1, le=100_000)
    """Episodes for each policy and terrain."""
    seed: Seed = 0
    sim: Simulator = "reference"
    workers: WorkerCount = None
    blank: list[str] = Field([], title="CAMERA")
    """Cameras whose images are blanked."""
    vary: str | None = Field(None, title="KEY=V1,V2,...")
    """Also evaluate each value of one setting, such as randomisation.friction=0.3,0.5."""
    json_path: OutputPath | None = Field(None, alias="json", title="FILE")
    """Output file for the results."""
    out: OutputPath | None = Field(None, title="DIR")
    """Output directory for the HTML report, figures, CSV and JSON."""
    skip_clips: bool = False
    """Leave the clips of falls out of the report, since each takes seconds to render."""

    @classmethod
    def load_settings_model(cls) -> type[SettingsModel]:
        from omniloco_ray.sim.settings import EnvSettings

        return EnvSettings


class PlayArguments(CommandArguments):
    """Run a policy in a browser or a window, or record a video of it."""

    subcommand = "play"

    policy: CliPositionalArg[str] = Field(description=_POLICY_HELP)
    terrain: str = Field("easy", title="NAME|FILE", description=_TERRAIN_HELP)
    command: list[float] | None = Field(None, title="VX VY YAW_RATE [HEIGHT]")
    """Command in m/s, rad/s and m. It replaces a course's route."""
    video: OutputPath | None = Field(None, title="FILE")
    """Write an .mp4 or .gif instead of opening a window."""
    seconds: int | None = Field(None, ge=1, le=600)
    """Longest duration of the video (default: 10, or a course's time limit) or of --web. With
    --episode, its last seconds."""
    web: bool = False
    """Serve the viewer to a browser, on 127.0.0.1."""
    # viser tries up to 1,000 successive ports.
    port: int = Field(8080, ge=0, le=64_000)
    """Port of --web. If it is taken, the next free one is used."""
    view: Literal["oblique", "side", "front", "back", "top"] = "oblique"
    """Camera position, relative to the initial direction of travel."""
    size: list[_PixelCount] | None = Field(None, title="WIDTH HEIGHT")
    """Of the video, in pixels (default: 960 540, or 640 360 for a GIF)."""
    plain: bool = False
    """Omit the video's caption, sensor images, arrows and hit markers."""
    episode: int | None = Field(None, ge=0, title="N")
    """Show this episode of POLICY on --terrain, as numbered in the episodes.csv of --report."""
    report: InputPath | None = Field(None, title="DIR")
    """The --out directory of an evaluation."""
    seed: Seed = 0
    sim: Simulator = "reference"


class ExportArguments(CommandArguments):
    """Write a blind or student policy as a bundle for omniloco-robot."""

    subcommand = "export"

    policy: CliPositionalArg[str] = Field(description=_POLICY_HELP)
    out: OutputPath = Field(title="DIR")
    """Output directory for the bundle."""


class SweepArguments(CommandArguments):
    """Search terrain mixes and other settings with Ray Tune."""

    subcommand = "sweep"

    file: CliPositionalArg[InputPath]
    """A settings file with a [sweep] table."""
    out: OutputPath = Field(title="DIR")
    """Output directory for the trials and the ranking."""
    resume: bool = False
    """Resume the unfinished trials."""


class SimRobotArguments(CommandArguments):
    """Simulate Cassie behind its UDP protocol."""

    subcommand = "sim-robot"

    listen: str = Field("127.0.0.1:25000", title="HOST:PORT")
    terrain: str = Field("flat", title="NAME|FILE", description=_TERRAIN_HELP)
    seed: Seed = 0
    """Seed of the terrain and the cameras."""
    script: InputPath | None = Field(None, title="FILE")
    """Radio events (default: arm at 1 s, and walk forward from 4 s)."""
    seconds: int = Field(10**6, ge=1, le=10**6)
    """Stop after this much simulated time."""
    clock_rate: float | None = Field(None, title="RATE")
    """Simulated seconds per real second; below 1 for a slow computer."""
    software_cameras: str | None = Field(None, title="HOST:PORT")
    """Stream depth frames to `omniloco-robot vision` at this address."""
    run: InputPath | None = Field(None, title="BUNDLE")
    """Also start `omniloco-robot run` and `vision` with this bundle."""
    link: Literal["pd", "torque"] | None = None
    """Passed to `omniloco-robot run`."""
    keyboard: bool = False
    """Passed to `omniloco-robot run`."""
    commands: str | None = Field(None, title="HOST:PORT")
    """Passed to `omniloco-robot run`."""
    log_folder: InputPath | None = Field(None, title="DIR")
    """Passed to `omniloco-robot run`."""


class BenchArguments(CommandArguments):
    """Time training and its components against a plain MuJoCo loop."""

    subcommand = "bench"

    json_path: OutputPath | None = Field(None, alias="json", title="FILE")
    """Output file for the measurements."""
    seconds: int = Field(20, ge=1, le=3600)
    """Training time for each stage."""
    robots: list[Annotated[int, Field(ge=4, le=16_384)]] = Field([16, 256, 4096], title="N")
    """Batch sizes to time besides the preset's."""
    gymnasium_robots: list[Annotated[int, Field(ge=1, le=16_384)]] = Field([1, 64, 4096], title="N")
    """Batch sizes at which to time Gymnasium on each terrain."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Precision of the learner."""
    workers: WorkerCount = None


COMMANDS: tuple[type[CommandArguments], ...] = (
    TrainArguments,
    EvalArguments,
    PlayArguments,
    ExportArguments,
    SweepArguments,
    SimRobotArguments,
    BenchArguments,
)
