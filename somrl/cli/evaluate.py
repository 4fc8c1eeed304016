"""`somrl evaluate`."""

import json
from typing import Annotated, Any

import typer

from somrl.cli import options
from somrl.cli.options import make_option
lazy from somrl.experiments.runs.directory import Run
lazy from somrl.training.evaluation import evaluate

MAX_NORMAL_NOVELTY = 0.02  # up to this fraction of novel states, no features are listed


def run_command(
    path: options.RunPath,
    episodes: Annotated[
        int | None, make_option("Greedy episodes (default 100, or 3 if they never end).", min=1)
    ] = None,
    seed: options.EpisodeSeed = 0,
    env_id: options.EnvOverride = None,
    env_args: options.EnvArgs = None,
    max_steps: Annotated[int | None, make_option("Step limit of each episode.", min=1)] = None,
    as_json: options.AsJson = False,
) -> None:
    """Evaluate a trained agent's greedy policy.

    \b
    Examples:
      somrl evaluate runs/MountainCar-v0-1 --episodes 500 --json
      somrl evaluate car.somrl --env MountainCar-v0
    """
    run = Run.open(path, env_id)
    env = run.config.make_env(**options.parse_key_values(env_args))
    policy = run.load_policy()
    evaluation = evaluate(policy, env, episodes, seed, max_steps=max_steps)
    summary, novel_features = evaluation.summary(), evaluation.novel_features
    if as_json:
        typer.echo(json.dumps({"env": run.config.env, **summary, "novel_features": novel_features}))
        return
    typer.echo(format_evaluation(summary))
    if evaluation.novel_share is not None:
        typer.echo(_format_novelty(evaluation.novel_share, novel_features))


def format_evaluation(summary: dict[str, Any]) -> str:
    """Format the result of `Evaluation.summary` on one line."""
    text = "Mean return {mean_return:.1f} +/- {std_return:.1f} over {episodes} greedy episodes"
    names = (name for name in ("success", "collision") if f"{name}_rate" in summary)
    metrics = [f"{name} {summary[f'{name}_rate']:.0%}" for name in names]
    metrics += [f"SPL {summary['spl']:.2f}"] if "spl" in summary else []
    return ", ".join([text.format_map(summary), *metrics])


def _format_novelty(total: float, by_feature: dict[str, float]) -> str:
    text = f"Novel states: {total:.1%} (in training, about 1%)"
    features = [f"{name} {rate:.1%}" for name, rate in by_feature.items() if rate >= total / 10]
    if total > MAX_NORMAL_NOVELTY and features:
        text += f". By feature: {', '.join(features[:5])}"
    return text
