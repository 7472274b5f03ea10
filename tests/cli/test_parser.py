"""The command-line grammar, its help, and the command lines in the documentation."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from omniloco_ray.cli.arguments import COMMANDS, EvalArguments
from omniloco_ray.cli.parser import parse_arguments, parse_command
from omniloco_ray.config.loading import apply_flags, flatten_dict
from omniloco_ray.config.settings import Settings
from omniloco_ray.sim.settings import EnvSettings
from omniloco_robot.cli.base import Parser
from omniloco_robot.common.schema import UserError
from tests.support.paths import ROOT

CODE_BLOCK = re.compile(r"^ *```.*?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PROGRAM = re.compile(r"(?:^|\s)(?:omniloco|-m omniloco_ray) +((?:[a-z]|--).*)")


def split_documented_command(text):
    """Return the words of a command line. A synopsis gives all its options, with example values."""
    if "[--" in text:
        text = re.sub(r"\{([\w-]+),.*?\}", r"\1", text)
        text = re.sub(r"\|[\w|]+|[\[\]]", "", text)
    words = shlex.split(text.replace("...", ""), comments=True)
    return ["blind" if word == "STAGE" else "1" if word.isupper() else word for word in words]


def extract_commands(markdown):
    """Yield the arguments of each `omniloco` command in code blocks and inline code."""
    for block in CODE_BLOCK.findall(markdown):
        for line in re.sub(r"\\\n|\n(?= +\[)", " ", block).splitlines():
            if match := PROGRAM.search(line.partition(" #")[0]):
                yield split_documented_command(match[1])
    for code in re.findall(r"`([^`]+)`", CODE_BLOCK.sub("", markdown)):
        if match := PROGRAM.search(" ".join(code.split())):
            # Prose may name only a subcommand, or omit the output directory.
            words = split_documented_command(match[1])
            if len(words) == 1:
                words.append("--help")
            elif words[0] in ("train", "export", "sweep"):
                words += ["--out", "runs"]
            yield words


def check_command(words):
    try:
        arguments = parse_arguments(words)
    except SystemExit as exit_request:
        assert exit_request.code == 0
    else:
        apply_flags(Settings(), arguments.setting_overrides)


def test_every_documented_command_line_parses():
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    commands = [words for path in paths for words in extract_commands(path.read_text())]
    assert {words[0] for words in commands} >= {model.subcommand for model in COMMANDS}
    for words in commands:
        check_command(words)


@pytest.mark.parametrize(
    "markdown",
    [
        "```\nA=1 omniloco train blind --out x \\\n    --wrong 1  # comment\n```",
        "```sh\nomniloco eval POLICY... [--sim reference|fast]\n    [--wrong N]\n```",
        "Run `omniloco train\nblind --wrong 1`.",
    ],
)
def test_an_unknown_flag_in_the_documentation_is_detected(markdown):
    [words] = extract_commands(markdown)
    with pytest.raises(UserError, match="unrecognized arguments: --wrong 1"):
        check_command(words)


@pytest.mark.parametrize(
    ("command", "name", "expected"),
    [
        ("eval student --blank front --blank left front", "blank", ["front", "left"]),
        ("eval student --terrain flat --terrain easy", "terrain", ["flat", "easy"]),
        ("eval blind --terrain a,b.toml [c].toml", "terrain", ["a,b.toml", "[c].toml"]),
        ("eval null 1e3 a,b", "policies", ["null", "1e3", "a,b"]),
        ("bench --robots 8 --robots 32 64", "robots", [8, 32, 64]),
        ("bench", "robots", [16, 256, 4096]),
        ("bench --json null", "json_path", Path("null")),
        ("play --command -0.5 0 0 blind", "command", [-0.5, 0, 0]),
        ("sim-robot --log-folder ~/logs", "log_folder", Path.home() / "logs"),
        ("sweep --resume a.toml --out x", "resume", True),
        ("sweep a.toml --out x", "resume", False),
    ],
)
def test_arguments_are_parsed_to_typed_values(command, name, expected):
    assert getattr(parse_arguments(command.split()), name) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("train blind", "required: --out"),
        ("train walker --out x", "argument stage: .* 'student' or 'all', got 'walker'"),
        ("eval blind --episode 3", "unrecognized arguments: --episode"),
        ("eval blind --terrain", "--terrain: expected at least one argument"),
        ("play blind --command 1 0", "--command: expected 3 arguments"),
        ("play blind --command nan 0 0", "--command: .* finite number, got 'nan'"),
        ("bench --robots 8 2", "--robots: .* 4, got '2'"),
        ("sim-robot --clock-rate fast", "--clock-rate: .* got 'fast'"),
        ("train --help-settings pp", "invalid choice: 'pp'"),
    ],
)
def test_an_invalid_argument_is_named_on_one_line(command, message):
    with pytest.raises(UserError, match=rf"\A.*{message}.* See 'omniloco.* --help'\.\Z"):
        parse_arguments(command.split())


def test_environment_variables_set_no_argument(monkeypatch):
    monkeypatch.setenv("seed", "5")
    assert parse_arguments(["eval", "blind"]).seed == 0
    assert parse_arguments(["train", "blind", "--out", "x"]).setting_overrides == {}


def test_repeated_table_flags_accumulate():
    command = "train blind --out x --reward swing=1 --reward power=2"
    overrides = parse_arguments(command.split()).setting_overrides
    assert overrides["reward"].keys() == {"swing", "power"}


def test_setting_flags_coexist_with_an_argument_named_like_their_table():
    class EvalWithSettings(EvalArguments):
        @classmethod
        def load_settings_model(cls):
            return EnvSettings

    command = "blind --terrain flat easy --terrain.hill-slope 0.1"
    arguments = parse_command(EvalWithSettings, Parser(), command.split())
    assert arguments.terrain == ["flat", "easy"]
    assert arguments.setting_overrides == {"terrain": {"hill_slope": "0.1"}}


def list_help_flags(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments(command.split())
    return re.findall(r"^  (--[\w.-]+)", capsys.readouterr().out, re.MULTILINE)


def test_train_help_lists_only_the_common_flags(capsys):
    expected = "--out --config --robot --resume --init --blind --teacher --samples --minutes "
    expected += "--core-minutes --workers --sim --seed --help-settings"
    assert list_help_flags(capsys, "train --help") == expected.split()


def test_settings_help_lists_every_setting_or_one_group(capsys):
    values = Settings().model_dump()
    values["reward"] = values["terrain"]["mix"] = values["cameras"]["mounts"] = None
    expected = {f"--{key.replace('_', '-')}" for key, _ in flatten_dict(values)}
    assert set(list_help_flags(capsys, "train --help-settings")) >= expected
    ppo_flags = {"--ppo", *(flag for flag in expected if flag.startswith("--ppo."))}
    assert set(list_help_flags(capsys, "train --help-settings ppo")) == ppo_flags


def test_help_imports_no_numerical_library():
    script = """
import contextlib, sys
from omniloco_ray.cli import main
for argv in (["--help"], ["train", "--help"], ["train", "--help-settings"]):
    with contextlib.suppress(SystemExit):
        main(argv)
assert not {"torch", "numba", "mujoco", "ray"} & set(sys.modules)
"""
    assert "--ppo.epochs" in subprocess.check_output([sys.executable, "-c", script], text=True)
