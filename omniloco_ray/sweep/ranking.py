"""A sweep's results: the ranking, its plot and the best candidate's settings."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from omniloco_ray.config.robot_loading import write_config
from omniloco_ray.evaluation.difference_tables import format_difference
from omniloco_ray.evaluation.tables import MISSING, Table
from omniloco_ray.storage.files import write_atomically, write_json
from omniloco_ray.sweep.comparison import Comparison, compare_candidates
from omniloco_ray.sweep.directory import Round
from omniloco_ray.sweep.plan import Plan
from omniloco_ray.sweep.results import CandidateResult, read_candidates

_MAX_LEGEND_ENTRIES = 10


class RankedCandidate(NamedTuple):
    """A candidate and its comparison with the best, which is None for the best itself."""

    result: CandidateResult
    comparison: Comparison | None


def rank_candidates(plan: Plan, output_directory: Path) -> list[RankedCandidate]:
    """Return the scored candidates by descending round count, then by descending mean score."""
    results = read_candidates(plan, output_directory)
    results.sort(key=lambda result: (-result.round_count, -result.last_round.score))
    return [
        RankedCandidate(result, compare_candidates(result, results[0]) if rank else None)
        for rank, result in enumerate(results)
    ]


def _format_settings(result: CandidateResult) -> str:
    values = result.spec.values if result.spec.seed_count > 1 else result.trials[0].spec.values
    return ", ".join(f"{key.removeprefix('terrain.mix.')} {value}" for key, value in values.items())


def _format_row(plan: Plan, result: CandidateResult, comparison: Comparison | None) -> list[str]:
    last_round = result.last_round
    seed_scores = [
        f"{100 * entry.score:.1f}" for entry in result.list_seed_rounds(last_round.round)
    ]
    return [
        result.name,
        _format_settings(result),
        f"{last_round.round} of {plan.sweep.rounds}",
        f"{100 * last_round.score:.1f}",
        *([", ".join(seed_scores)] if plan.has_replicates else []),
        format_difference(comparison.difference, comparison.interval, 100, 1)
        if comparison
        else MISSING,
        *(f"{100 * score:.1f}" for score in last_round.held_out.values()),
    ]


def build_ranking_table(plan: Plan, ranking: list[RankedCandidate]) -> Table:
    """Tabulate each candidate's mean scores in its last round."""
    held_out = plan.sweep.held_out
    note = (
        f"Held-out scores in per cent: {held_out.sim} simulator, "
        f"{held_out.episodes} episodes a cell, seed {held_out.seed}. "
        "A terrain's score is success x progress. The difference is from the best candidate in "
        "the same round, with its 95 % interval; * marks one that excludes 0."
    )
    score_titles = ["Mean score", "By seed"] if plan.has_replicates else ["Score"]
    header = ["Trials", "Settings", "Rounds", *score_titles, "Difference", *plan.terrains]
    return Table("Candidates", note, header, [_format_row(plan, *entry) for entry in ranking])


def describe_noise(ranking: list[RankedCandidate]) -> str:
    """Say whether the best candidate's lead is within the noise, and which noise is unknown."""
    comparisons = {result.name: comparison for result, comparison in ranking if comparison}
    if not comparisons:
        return "Only one candidate has a score, so there is nothing to compare."
    winner = f"The winner ({ranking[0].result.name})"
    if tied := [name for name, comparison in comparisons.items() if comparison.is_within_noise]:
        sentences = [f"{winner} is within the noise of: {'; '.join(tied)}."]
    else:
        sentences = [f"{winner} leads every other candidate by more than the measured noise."]
    caveats = {
        "seeds": "A single training seed does not show the noise of training, so another seed may "
        "change the order: add grid.seed = [0, 1, 2] to [sweep].",
        "episodes": "Some rounds were stored without their episodes' noise, which is left out.",
    }
    sentences += [
        caveat
        for source, caveat in caveats.items()
        if any(source not in comparison.noise_sources for comparison in comparisons.values())
    ]
    return " ".join(sentences)


def _get_coordinates(rounds: list[Round]) -> tuple[list[float], list[float]]:
    return [entry.samples / 1e6 for entry in rounds], [100 * entry.score for entry in rounds]


def _plot_scores(ranking: list[RankedCandidate], path: Path) -> None:
    # A dollar sign in a terrain or reward name must not start math text.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((8, 6), dpi=110, layout="constrained")
        axes = figure.add_subplot(xlabel="Million samples", ylabel="Held-out score, %")
        for rank, (result, _) in enumerate(ranking):
            means = [result.average_round(index + 1) for index in range(result.round_count)]
            legend_style = {"label": f"{result.name}: {_format_settings(result)}"[:110]}
            style: dict[str, Any] = (
                legend_style if rank < _MAX_LEGEND_ENTRIES else {"color": "#cccccc", "zorder": 1}
            )
            [line] = axes.plot(*_get_coordinates(means), marker="o", **style)
            for trial in result.trials:
                coordinates = _get_coordinates(trial.rounds)
                axes.plot(*coordinates, ".:", color=line.get_color(), linewidth=0.8, zorder=1)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower left", frameon=False)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, format="png")


def _encode_candidate(result: CandidateResult, comparison: Comparison | None) -> dict[str, Any]:
    return {
        "trials": [trial.spec.name for trial in result.trials],
        **result.last_round.model_dump(),
        "against_best": comparison
        and asdict(comparison) | {"within_noise": comparison.is_within_noise},
    }


def write_results(plan: Plan, ranking: list[RankedCandidate], output_directory: Path) -> None:
    """Write ranking.json, scores.png and best.toml, which has the best candidate's first seed."""
    rows = []
    for result, comparison in ranking:
        candidate = _encode_candidate(result, comparison)
        rows += [
            {
                "trial": trial.spec.name,
                "settings": trial.spec.values,
                "rounds": [entry.model_dump() for entry in trial.rounds],
                "candidate": candidate,
            }
            for trial in result.trials
        ]
    write_json(output_directory / "ranking.json", rows)
    _plot_scores(ranking, output_directory / "scores.png")
    best_config = plan.get_trial_config(ranking[0].result.trials[0].spec)
    write_config(output_directory / "best.toml", best_config, plan.robot)
