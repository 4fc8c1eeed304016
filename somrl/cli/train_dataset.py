"""`somrl train --dataset`."""

import json
import shlex
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import typer

from somrl.agents.dataset_training import make_fitted_agent
from somrl.agents.factory import resolve_agent_name
from somrl.cli.evaluate import format_evaluation
from somrl.cli.options import apply_names, split_commas
from somrl.common.locking import lock_directory
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.runs.directory import EVALUATION_FILE, Run, create_run_directory
from somrl.offline.placeholder_env import PlaceholderEnv
from somrl.offline.reading import read_dataset
from somrl.plots.summary import make_policy_figure, save_figure
from somrl.training.env_context import get_single_spaces
from somrl.training.evaluation import evaluate


class DatasetOptions(NamedTuple):
    """--dataset, --rename and --drop."""

    path: Path
    rename: list[str]
    drop: list[str]

    def parse_columns(self) -> tuple[dict[str, str], list[str]]:
        """Return the arguments `rename` and `drop` of `read_dataset`."""
        for text in self.rename:
            if "=" not in text:
                raise ValueError(f"--rename is {text!r}, expected COLUMN=NAME")
        pairs = (text.rsplit("=", 1) for text in self.rename)
        drop = [name for text in self.drop for name in split_commas(text) or ()]
        return {old.strip(): new.strip() for old, new in pairs}, drop


def run_dataset_command(
    options: DatasetOptions,
    config: RunConfig,
    settings: dict[str, Any],
    directory: Path | None,
    names: tuple[str | None, str | None],
    episodes: int | None,
    suffix: str,
    as_json: bool,
) -> None:
    """Learn from the log, and write a run. An environment only provides spaces and evaluation."""
    if directory:
        Run.check_empty(directory)
    start, env = time.perf_counter(), config.make_env() if config.env else None
    observations, actions = get_single_spaces(env) if env else (None, None)
    dataset = read_dataset(options.path, observations, actions, *options.parse_columns())
    env = env or PlaceholderEnv(dataset.observation_space, dataset.action_space)
    config = replace(config, agent=resolve_agent_name(env, config.agent)).with_settings(settings)
    components = config.agent, config.agent_settings, config.quantiser, config.quantiser_settings
    agent = make_fitted_agent(dataset, env, config.seed, *components)
    apply_names(agent.task, *names)
    report = agent.dataset_report
    assert report
    result = {"env": config.env, "steps": 0, "seconds": time.perf_counter() - start}
    result |= {"dataset": str(options.path), **asdict(report)}
    result["log_episodes"] = result.pop("episodes")  # that key is the evaluation's
    with lock_directory(directory := directory or create_run_directory(options.path.stem)):
        run = Run.create(config, directory)
        agent.save(run.checkpoint_path)
        if config.env and episodes != 0:
            with config.make_env() as evaluation_env:
                result |= evaluate(agent, evaluation_env, episodes).summary()
        run.write_json(EVALUATION_FILE, result)
        figure_path = save_figure(make_policy_figure(agent), directory / f"policy.{suffix}")
    if as_json:
        typer.echo(json.dumps(result | {"run": str(directory), "pictures": [str(figure_path)]}))
        return
    typer.echo("Trained on {dataset} in {seconds:.1f} s".format_map(result))
    typer.echo(f"{report}\n{format_evaluation(result)}" if "mean_return" in result else report)
    typer.echo(f"Agent:    {run.checkpoint_path}\nFigures:  {figure_path}")
    typer.echo(f"Next:     somrl distil {shlex.quote(str(directory))}")
