"""`somrl train`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from somrl.cli import options
from somrl.cli.error_formatting import INTERRUPTED_STATUS
from somrl.cli.options import apply_names, drop_none, make_option, parse_key_values
from somrl.cli.startup import preload_module
from somrl.common.optional_dependencies import require_module
lazy from somrl.agents import BaseAgent
lazy from somrl.cli.train_dataset import DatasetOptions, run_dataset_command
lazy from somrl.cli.train_evaluation import evaluate_run
lazy from somrl.cli.train_summary import build_result, print_result, save_result
lazy from somrl.common.locking import lock_directory
lazy from somrl.experiments.runs.config import RunConfig
lazy from somrl.experiments.runs.directory import Run, create_run_directory, is_comparison_run
lazy from somrl.training.tensorboard import TensorBoard

EPISODES_HELP = (
    "Greedy episodes to evaluate (default 100, or 3 if they never end). The verdict adds up to 20 "
    "of a random policy and 50 of earlier policies. 0 skips all of them."
)

type NameOptions = tuple[str | None, str | None]  # --names and --action-names


def run_command(
    env: Annotated[str | None, typer.Argument(help="A Gymnasium id, or module:Id.")] = None,
    steps: options.Steps = None,
    seed: Annotated[int | None, make_option("Random seed (default 0).", min=0)] = None,
    out: Annotated[Path | None, make_option("Run directory (default: a new one in runs/).")] = None,
    agent_name: options.AgentName = None,
    quantiser: options.QuantiserName = None,
    env_args: options.EnvArgs = None,
    wrappers: options.Wrappers = None,
    settings: options.Settings = None,
    copies: options.NumEnvs = None,
    episodes: Annotated[int | None, make_option(EPISODES_HELP, min=0)] = None,
    names: options.FeatureNames = None,
    action_names: options.ActionNames = None,
    suffix: options.FigureFormat = "png",
    tensorboard: Annotated[
        Path | None, make_option("Log to a subdirectory of DIR named after the run.", metavar="DIR")
    ] = None,
    dataset: Annotated[
        Path | None, make_option("Learn from this CSV log. ENV is then optional.", metavar="FILE")
    ] = None,
    rename: Annotated[
        list[str] | None, make_option("Rename a column of the log.", metavar="COLUMN=NAME")
    ] = None,
    drop: Annotated[
        list[str] | None, make_option("Columns of the log to ignore.", metavar="A,B,...")
    ] = None,
    resume: Annotated[bool, make_option("Resume from the checkpoint.", "--resume")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Train an agent, evaluate it, and plot what it learnt.

    \b
    Examples:
      somrl train MountainCar-v0
      somrl train FrozenLake-v1 --agent q-learning -e is_slippery=false
      somrl train CartPole-v1 --set maps=4 --set shape=8,8 --set gamma=0.98
      somrl train my_module:MyTask-v0 --steps 200000 --out mine
      somrl train --out mine --resume
      somrl train Pendulum-v1 --wrapper "TimeLimit(max_episode_steps=100)"
      somrl train --dataset log.csv --rename valve=action --drop timestamp
    """
    fields = drop_none(env=env, env_args=parse_key_values(env_args) or None, seed=seed)
    fields |= drop_none(agent=agent_name, quantiser=quantiser, steps=steps, copies=copies)
    fields |= drop_none(wrappers=options.parse_wrappers(wrappers))
    if dataset:
        online = {"--steps": steps, "--copies": copies, "--tensorboard": tensorboard}
        _reject_options(
            online | {"--resume": resume}, "--dataset: train on with --resume --steps N"
        )
        if env is None:
            flags = {"--env-arg": env_args, "--wrapper": wrappers, "--episodes": episodes}
            _reject_options(flags, "--dataset and no environment")
            fields["env"] = ""
        run_dataset_command(
            DatasetOptions(dataset, rename or [], drop or []), RunConfig(**fields),
            parse_key_values(settings), out, (names, action_names), episodes, suffix, as_json,
        )  # fmt: skip
        return
    _reject_options({"--rename": rename, "--drop": drop}, "no --dataset")
    if env is None and not (resume and out):
        raise ValueError("missing argument env: expected a Gymnasium id, such as MountainCar-v0")
    preload_module("somrl.cli.train_summary")
    if tensorboard:
        require_module("tensorboardX", "tensorboard")
    open_run = _resume_run if resume else _start_run
    with open_run(fields, parse_key_values(settings), out, (names, action_names)) as (run, agent):
        planned_steps = run.config.steps or 0
        has_steps_left = agent.steps < (steps or planned_steps)
        if not has_steps_left and (result := run.read_evaluation(agent.steps)):
            typer.echo(f"No steps are left, so {run.directory} is unchanged.", err=True)
            figures = [run.directory / f"{name}.{suffix}" for name in ("learning_curve", "policy")]
            print_result(run, result, list(filter(Path.exists, figures)), as_json)
            return
        # With no steps left, write only to a run that was interrupted in its final evaluation.
        is_unreported = agent.steps >= planned_steps and not is_comparison_run(run.directory)
        should_save = has_steps_left or is_unreported
        logger = None
        if tensorboard and should_save:
            logger = TensorBoard(tensorboard / run.directory.resolve().name)
        if has_steps_left:
            _train_agent(run, agent, logger)
        diagnostics = None if episodes == 0 else evaluate_run(run, agent, episodes)
        if logger and diagnostics:
            logger.add_evaluation(diagnostics.final, agent.steps)
        result = build_result(run, agent, diagnostics)
        figures = save_result(run, agent, diagnostics, result, suffix) if should_save else []
        print_result(run, result, figures, as_json)


def _reject_options(values: dict[str, Any], context: str) -> None:
    for flag in (flag for flag, value in values.items() if value):
        raise ValueError(f"{flag} cannot be used with {context}")


def _train_agent(run: Run, agent: BaseAgent, logger: TensorBoard | None) -> None:
    hint = f"To resume: somrl train --out {shlex.quote(str(run.directory))} --resume"
    try:
        run.train_agent(agent, run.config.steps or 0, [logger] if logger else [])
    except KeyboardInterrupt:
        typer.echo(f"Interrupted at step {agent.steps:,}. {hint}", err=True)
        raise typer.Exit(INTERRUPTED_STATUS) from None
    except Exception as error:
        if run.checkpoint_path.exists():
            error.add_note(f"The last checkpoint is kept. {hint}")
        raise


@contextmanager
def _start_run(
    fields: dict[str, Any], settings: dict[str, Any], directory: Path | None, names: NameOptions
) -> Iterator[tuple[Run, BaseAgent]]:
    config = RunConfig(**fields).with_settings(settings)
    agent = config.make_agent()  # first, so that an invalid option leaves no directory behind
    apply_names(agent.task, *names)
    config.steps = config.steps or agent.budget
    with lock_directory(directory := directory or create_run_directory(config.env)):
        yield Run.create(config, directory), agent


@contextmanager
def _resume_run(
    fields: dict[str, Any], settings: dict[str, Any], directory: Path | None, names: NameOptions
) -> Iterator[tuple[Run, BaseAgent]]:
    run = Run.open(directory) if directory else Run.open_latest(fields["env"])
    steps = fields.pop("steps", run.config.steps)
    if not run.config.env:  # from --dataset, so this command may name the environment
        names_of_env = fields.keys() & {"env", "env_args", "wrappers"}
        run.config = replace(run.config, **{name: fields[name] for name in names_of_env})
    if "env_args" in fields:  # omitted arguments keep their stored values
        fields["env_args"] = run.config.env_args | fields["env_args"]
    for name, value in (run.config.with_settings(settings).settings | fields).items():
        if value != (stored := getattr(run.config, name)):
            raise ValueError(f"{run.directory} has {name}={stored!r}: cannot resume with {value!r}")
    with lock_directory(run.directory):
        if run.checkpoint_path.exists() and (agent := run.load_agent()).steps >= (steps or 0):
            apply_names(agent.task, *names)
        else:
            agent = run.restore_agent()
            apply_names(agent.task, *names)
            if steps != run.config.steps:
                run.config.steps = steps
                run.write_config()
        yield run, agent
