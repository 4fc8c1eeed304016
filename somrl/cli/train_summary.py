"""The end of `somrl train`: the final evaluation, figures, verdict and suggested next command."""

import json
import shlex
from copy import deepcopy
from pathlib import Path
from typing import Any

import typer

from somrl.agents import BaseAgent
from somrl.agents.base import MIN_EXTENDED_BUDGET
from somrl.agents.factory import AUTO, resolve_agent_name
from somrl.cli.evaluate import format_evaluation
from somrl.cli.options import format_command
from somrl.experiments.runs.diagnostics import RunDiagnostics, format_return
from somrl.experiments.runs.directory import EVALUATION_FILE, Run
from somrl.experiments.tuning.successive_halving import get_search_space
from somrl.plots.summary import save_summary
from somrl.training.greedy_returns import write_greedy_returns


def build_result(run: Run, agent: BaseAgent, diagnostics: RunDiagnostics | None) -> dict[str, Any]:
    """Return the content of evaluation.json. Without `diagnostics`, only the training totals."""
    result: dict[str, Any] = {"env": run.config.env, "steps": agent.steps, "seconds": agent.seconds}
    if diagnostics:
        result |= diagnostics.final.summary() | {"random_return": diagnostics.random.mean_return}
        result |= {"mark": diagnostics.reward_threshold, "trend": diagnostics.trend}
        result |= {"diagnosis": diagnostics.diagnosis, "verdict": diagnostics.describe()}
        result["next"] = _suggest_command(run, agent, diagnostics)
    return result


def save_result(
    run: Run,
    agent: BaseAgent,
    diagnostics: RunDiagnostics | None,
    result: dict[str, Any],
    suffix: str,
) -> list[Path]:
    """Write the evaluations and the figures, and return the figures' paths."""
    if diagnostics:
        write_greedy_returns(run.directory, diagnostics.greedy_returns)
    run.write_json(EVALUATION_FILE, result)
    run.remove_snapshots()
    return list(save_summary(agent, run.monitor_path, run.directory, suffix))


def print_result(run: Run, result: dict[str, Any], figures: list[Path], as_json: bool) -> None:
    """Print the result of `build_result`, and the paths of the checkpoint and the figures."""
    paths = list(map(str, figures))
    if as_json:
        typer.echo(json.dumps(result | {"run": str(run.directory), "pictures": paths}))
        return
    source = result.get("dataset") or "{env} for {steps:,} steps".format_map(result)
    typer.echo(f"Trained on {source} in {result['seconds']:.1f} s")
    if "mean_return" in result:
        typer.echo(format_evaluation(result))
    if "verdict" in result:
        threshold = "" if result["mark"] is None else f", reward threshold {result['mark']:g}"
        typer.echo(f"Random policy return {format_return(result['random_return'])}{threshold}")
        typer.echo(f"Verdict:  {result['verdict']}\nNext:     {result['next']}")
    typer.echo(f"Agent:    {run.checkpoint_path}")
    if paths:
        typer.echo(f"Figures:  {', '.join(paths)}")


def _suggest_command(run: Run, agent: BaseAgent, diagnostics: RunDiagnostics) -> str:
    directory, config = shlex.quote(str(run.directory)), deepcopy(run.config)
    resume = f"somrl train --out {directory} --resume --steps"
    is_default = agent.task.env and config.agent == resolve_agent_name(agent.task.env, AUTO)
    agent_name = None if is_default else config.agent
    match diagnostics.diagnosis:
        case "solved" | "successful":
            return f"somrl export {directory} --out policy.h"
        case "no-signal":
            hint = "reward progress towards the goal, start nearer to it, or train longer"
            return f"{hint}: {resume} {2 * agent.steps}"
        case "hidden-state":
            assert diagnostics.hidden_state
            config.quantiser_settings["history_length"] = diagnostics.hidden_state.history_length
            config.steps = max(agent.steps, diagnostics.default_steps)
            return format_command("train", config, agent_name)
        case "too-short":
            return f"{resume} {max(2 * agent.steps, diagnostics.default_steps)}"
        case "improving":  # a resumed run's schedules end no sooner than MIN_EXTENDED_BUDGET
            return f"{resume} {max(2 * agent.steps, MIN_EXTENDED_BUDGET)}"
    for name in get_search_space(agent):  # `somrl tune` does not search the settings it is given
        config.agent_settings.pop(name, None)
        config.quantiser_settings.pop(name, None)
    tune = format_command("tune", config, agent_name)
    hint = "check that the observation contains the task's state, then: "
    return tune if diagnostics.exceeds_random else hint + tune
