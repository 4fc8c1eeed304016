"""`somrl tune`."""

import json
import shlex
import sys
import time
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from somrl.cli import options
from somrl.cli.error_formatting import exit_on_interrupt
from somrl.cli.options import drop_none, format_command, make_option, parse_key_values
lazy from somrl.experiments.runs.config import RunConfig
lazy from somrl.experiments.runs.diagnostics import format_return
lazy from somrl.experiments.runs.directory import RUNS_DIRECTORY, get_directory_stem
lazy from somrl.experiments.tuning.successive_halving import rank_candidates
lazy from somrl.experiments.tuning.tuner import TIMEOUT_MESSAGE, TUNING_FILE, Tuner, TuningConfig
lazy from somrl.training.progress import make_progress_bar

VERDICTS = {
    "better": "The tuned settings are better than the default.",
    "unproven": "The tuned settings are ahead, but the gain is not statistically significant.",
    "no-better": "The tuned settings are no better: keep the default.",
    "unchanged": "The search found nothing better than the default.",
    "unconfirmed": "Time ran out before a confirmation: keep the default, or raise --minutes.",
}


def run_command(
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or module:Id.")],
    minutes: Annotated[float | None, make_option("Total time budget (default 5).")] = None,
    steps: options.Steps = None,
    agent_name: options.AgentName = None,
    quantiser: options.QuantiserName = None,
    env_args: options.EnvArgs = None,
    wrappers: options.Wrappers = None,
    settings: options.Settings = None,
    copies: options.NumEnvs = None,
    trials: Annotated[int | None, make_option("Maximum number of trials.")] = None,
    trial_steps: Annotated[
        int | None, make_option("Steps of a trial's first run (default: what the time allows).")
    ] = None,
    seeds: Annotated[int | None, make_option("Seeds of an unpruned trial (default 3).")] = None,
    episodes: Annotated[int | None, make_option("Episodes to evaluate a run (default 10).")] = None,
    jobs: Annotated[int | None, make_option("Parallel runs (default: core count).")] = None,
    seed: Annotated[int | None, make_option("Seed of the search (default 0).")] = None,
    out: Annotated[Path | None, make_option("Output directory (default: in runs/).")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for better settings, and print the `somrl train` command for the best.

    Settings given with --set stay fixed. Repeating the command resumes the search.

    \b
    Examples:
      somrl tune Pendulum-v1
      somrl tune my_module:MyTask-v0 --minutes 20 --set gamma=0.95
    """
    start_time = time.time()  # the lazy imports count towards the time budget
    limits = drop_none(minutes=minutes, trials=trials, seeds=seeds, episodes=episodes, jobs=jobs)
    tuning_config = TuningConfig(**limits, **drop_none(seed=seed, trial_steps=trial_steps))
    fields = drop_none(agent=agent_name or None, quantiser=quantiser or None, steps=steps)
    fields |= drop_none(copies=copies, env_args=parse_key_values(env_args))
    fields |= drop_none(wrappers=options.parse_wrappers(wrappers))
    config = RunConfig(env=env, **fields).with_settings(parse_key_values(settings))
    directory = out or RUNS_DIRECTORY / f"tune-{get_directory_stem(env)}"
    hint = f"Finished runs are kept. To resume: {shlex.join(['somrl', *sys.argv[1:]])}"
    with exit_on_interrupt(hint), make_progress_bar() as bar:
        task_id = bar.add_task("Starting, second", total=round(60 * tuning_config.minutes))

        def update_progress(tuner: Tuner) -> None:
            stage = "Confirming" if tuner.is_confirming else f"Trial {len(tuner.candidates)}"
            bar.update(task_id, completed=round(tuner.seconds), description=f"{stage}, second")

        tuner = Tuner(config, directory, tuning_config, start_time)
        tuner.run(update_progress)
    _print_result(tuner, config, agent_name, as_json)


def _get_verdict(tuner: Tuner) -> str:
    gain = tuner.confirmation.gain
    if not tuner.confirmation.settings:
        return "unchanged"
    if gain.value is None or gain.low is None:
        return "unconfirmed"
    return "better" if gain.low > 0 else "unproven" if gain.value > 0 else "no-better"


def _print_result(tuner: Tuner, config: RunConfig, agent_name: str | None, as_json: bool) -> None:
    trials, confirmation = rank_candidates(tuner.candidates), tuner.confirmation
    errors = [trial.error for trial in trials if trial.error]
    failure = f"failed; first error: {errors[0]}" if errors else ""
    if not confirmation.steps:
        raise ValueError(f"every trial {failure}" if errors else TIMEOUT_MESSAGE)
    if errors:
        typer.echo(f"warning: {len(errors)} trial(s) {failure}", err=True)
    (tuned, default), verdict = confirmation.pairs, _get_verdict(tuner)
    best = confirmation.settings if verdict in ("better", "unproven") else {}
    command = format_command("train", config.with_settings(best), agent_name)
    run_count = sum(len(trial.returns) for trial in trials)
    if as_json:
        result = {"env": config.env, "trials": len(trials), "runs": run_count}
        result |= {"seconds": tuner.seconds, "trial_steps": tuner.trial_steps}
        result |= {"confirmed_at": confirmation.steps, "winner": confirmation.settings}
        result |= {"tuned": tuned, "default": default, "gain": confirmation.gain._asdict()}
        typer.echo(json.dumps(result | {"verdict": verdict, "settings": best, "command": command}))
        return
    length = f"{tuner.trial_steps:,} steps" + " or more" * (tuner.trial_steps < tuner.steps)
    typer.echo(f"Tried {len(trials)} settings in {run_count} runs of {length}")
    gain, low, high = confirmation.gain
    if gain is not None and low is not None and high is not None:
        typer.echo(
            f"On {len(tuned)} new seeds of {confirmation.steps:,} steps: "
            f"tuned {format_return(fmean(tuned))}, default {format_return(fmean(default))}, gain "
            f"{format_return(gain)} (95% interval {format_return(low)} to {format_return(high)})"
        )
        if confirmation.steps < tuner.steps:
            typer.echo(f"Full runs of {tuner.steps:,} steps need more --minutes, and may differ.")
    typer.echo(f"{VERDICTS[verdict]}\nTrials: {tuner.directory / TUNING_FILE}\n{command}")
