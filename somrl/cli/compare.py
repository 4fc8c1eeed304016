"""`somrl compare`."""

import json
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer
lazy from rich.console import Console

from somrl.cli import options
from somrl.cli.error_formatting import exit_on_interrupt
from somrl.cli.options import drop_none, make_option, parse_key_values
lazy from somrl.agents.factory import AUTO
lazy from somrl.experiments.comparison.config import Environment, Experiment
lazy from somrl.experiments.comparison.results import Comparison
lazy from somrl.experiments.comparison.store import slugify
lazy from somrl.experiments.execution.kinds import is_somrl_agent
lazy from somrl.experiments.runner import compare
lazy from somrl.experiments.tables import terminal_tables

TARGETS_HELP = "Gymnasium ids, a .toml file, or a results directory to report again."
AGENTS_HELP = (
    "Comma-separated: somrl's agents; dqn, ppo, a2c, trpo, ars, sac and td3; linear-search; "
    "the robot's planners; or module:Name for your own agent, algorithm or fixed policy. "
    "AGENT+QUANTISER, as in ppo+som, names both."
)


def run_command(
    targets: Annotated[list[str], typer.Argument(metavar="ENV...|FILE|DIR", help=TARGETS_HELP)],
    agents: Annotated[str | None, make_option(AGENTS_HELP)] = None,
    quantisers: Annotated[str | None, make_option("Comma-separated; for somrl's agents.")] = None,
    seeds: Annotated[str | None, make_option("A count (default 5), or a list: 3,4,7.")] = None,
    steps: options.Steps = None,
    episodes: Annotated[
        int | None, make_option("Episodes of the final evaluation (default 100).", min=1)
    ] = None,
    check_every: Annotated[
        int | None, make_option("Steps between evaluations (default 2,500; 0 for none).", min=0)
    ] = None,
    baseline_steps: Annotated[
        str | None, make_option("Baselines' steps: a number, or `published`.", metavar="STEPS")
    ] = None,
    baseline_seconds: Annotated[float | None, make_option("Time limit of a baseline run.")] = None,
    stop_when_solved: Annotated[
        bool, make_option("End a run once it solves the task.", "--stop-when-solved")
    ] = False,
    keep_agents: Annotated[bool, make_option("Save each run's agent.", "--keep-agents")] = False,
    env_args: options.EnvArgs = None,
    settings: options.Settings = None,
    out: Annotated[Path | None, make_option("Results directory (default: in runs/).")] = None,
    jobs: Annotated[int | None, make_option("Parallel runs (default: core count).", min=1)] = None,
    scheduler: Annotated[str | None, make_option("A Dask scheduler.", metavar="ADDRESS")] = None,
    redo_changed: Annotated[
        bool, make_option("Repeat runs whose settings, code or files changed.", "--redo-changed")
    ] = False,
    report: Annotated[bool, make_option("Write report.html and the figures.")] = True,
    as_json: options.AsJson = False,
) -> None:
    """Compare agents over many seeds, and write a report.

    Repeating the command runs only what is missing. The exit status is 1 if any run failed.

    \b
    Examples:
      somrl compare MountainCar-v0 --agents replay-q,trpo,ppo --baseline-steps published
      somrl compare CartPole-v1 Acrobot-v1 --quantisers som,tiles,grid
      somrl compare agents/quick.toml --json
      somrl compare agents/classic.toml --scheduler tcp://127.0.0.1:8786
    """
    overrides = drop_none(
        seeds=_split_names(seeds) if seeds and "," in seeds else seeds,
        steps=steps,
        episodes=episodes,
        check_every=check_every,
        baseline_steps=baseline_steps,
        baseline_seconds=baseline_seconds,
        stop_when_solved=stop_when_solved or None,
        keep_agents=keep_agents or None,
    )
    path = Path(targets[0])
    has_inline_experiment = targets[1:] or agents or quantisers or env_args or settings
    experiment: Experiment | Path
    if (path / "experiment.json").is_file() and targets[0] not in gym.registry:
        if has_inline_experiment or overrides:
            raise ValueError(
                f"{path} is a results directory, which is reported unchanged: "
                "to change its options, pass its experiment.json"
            )
        experiment, name, out = path, "", out or path
    elif path.suffix.lower() in (".toml", ".json") or path.is_file():
        if has_inline_experiment:
            raise ValueError(
                f"{path} defines its own environments and contenders: "
                "omit other environments, --agents, --quantisers, --env-arg and --set"
            )
        experiment, name = _apply_overrides(Experiment.read(targets[0]), overrides), path.stem
    else:
        env_ids = _split_names(",".join(targets))
        environments = [{"id": env_id, "args": parse_key_values(env_args)} for env_id in env_ids]
        contenders = _make_contenders(agents or AUTO, quantisers, settings)
        experiment = Experiment(environments=environments, contenders=contenders, **overrides)
        name = "+".join(env_ids)
    out = out or Path("runs", f"compare-{slugify(name)}")
    command = shlex.join(["somrl", *sys.argv[1:]])
    with exit_on_interrupt(f"Finished runs are kept in {out}. To resume: {command}"):
        comparison = compare(
            experiment,
            out,
            jobs=jobs,
            scheduler=scheduler,
            redo_changed=redo_changed,
            report=report,
            command=command,
        )
    _print_comparison(comparison, report, as_json)


def _split_names(text: str | None) -> list[str]:
    return list(filter(None, options.split_commas(text) or []))


def _apply_overrides(experiment: Experiment, overrides: dict[str, Any]) -> Experiment:
    """Apply the options to every environment too, so that they take precedence over the file."""
    env_settings = Environment.get_setting_types()
    env_overrides = {name: value for name, value in overrides.items() if name in env_settings}
    environments = [replace(env, **env_overrides) for env in experiment.environments]
    return replace(experiment, environments=environments, **overrides)


def _make_contenders(agents: str, quantisers: str | None, texts: list[str] | None) -> list[Any]:
    """Apply --quantisers and the `texts` of --set to somrl's agents, and name the others."""
    settings = parse_key_values(texts)
    contenders: list[Any] = []
    for name in _split_names(agents):
        agent, _, quantiser = name.partition("+")
        # Import a user's module only if necessary: the fingerprint records the files that it reads.
        if (":" not in agent or quantisers or settings) and not is_somrl_agent(agent):
            contenders.append(name)
        else:
            quantiser_names = _split_names(quantiser or quantisers) or None
            contenders.append({"agent": agent, "quantiser": quantiser_names, "settings": settings})
    if (quantisers or settings) and all(isinstance(contender, str) for contender in contenders):
        raise ValueError(
            f"--quantisers and --set apply only to somrl's agents, got --agents {agents}: "
            "use an experiment file"
        )
    return contenders


def _print_comparison(comparison: Comparison, report: bool, as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(comparison.as_json()))
    else:
        Console(width=1000).print(*terminal_tables(comparison))  # never truncate a number
        typer.echo(f"Runs:    {comparison.ran} new, {len(comparison.runs) - comparison.ran} stored")
        typer.echo(f"Results: {comparison.folder / ('report.html' if report else 'summary.csv')}")
    for run in comparison.failed:
        message = "failed: {contender} on {environment}, seed {seed}: {error}".format_map(run)
        typer.echo(message, err=True)
    if comparison.failed:
        raise typer.Exit(1)
