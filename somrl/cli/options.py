"""Options that several commands share, and their conversion to and from text."""

import ast
import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

lazy from somrl.common.labels import Label
lazy from somrl.experiments.runs.config import RunConfig
lazy from somrl.training.env_context import Task


def make_option(help_text: str, *flags: str, **settings: Any) -> Any:
    """Return an option. Without `flags`, typer names it after its parameter."""
    return typer.Option(*flags, help=help_text, **settings)


RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory or its agent.somrl.")]
EnvOverride = Annotated[str | None, make_option("Override the run's environment id.", "--env")]
EnvArgs = Annotated[
    list[str] | None,
    make_option("An environment argument.", "--env-arg", "-e", metavar="NAME=VALUE"),
]
Settings = Annotated[
    list[str] | None, make_option("An agent or quantiser setting.", "--set", metavar="NAME=VALUE")
]
Wrappers = Annotated[
    list[str] | None,
    make_option(
        "A wrapper in gymnasium.wrappers, or module:Class. Repeat it, innermost first.",
        "--wrapper",
        metavar="NAME[(ARG=VALUE,...)]",
    ),
]
AgentName = Annotated[
    str | None,
    make_option(
        "By default actor-critic for continuous actions and replay-q for others. Also "
        "q-learning, sarsa, expected-sarsa, double-q, dyna-q, q-lambda, sarsa-lambda, "
        "neighbourhood-q, action-map-q, random, or module:Class.",
        "--agent",
    ),
]
QuantiserName = Annotated[
    str | None, make_option("som (the default), grid, tiles, k-means, random, or module:Class.")
]
Steps = Annotated[
    int | None, make_option("Training steps (default 50,000; 300,000 above 6 features).", min=1)
]
NumEnvs = Annotated[int | None, make_option("Number of parallel environments.", min=1)]
EpisodeSeed = Annotated[int, make_option("Seed of the episodes.", min=0)]
MapIndex = Annotated[int, make_option("Index of the map to draw.", "--map", min=0)]
FeatureNames = Annotated[
    str | None,
    make_option('Each feature as "name (unit)", in order, or as KEY=NAME.', metavar="A,B,..."),
]
ActionNames = Annotated[
    str | None, make_option("Names of the actions, or of a Box's dimensions.", metavar="A,B,...")
]
FigureFormat = Annotated[
    Literal["png", "svg", "pdf"], make_option("Figure format.", "--format", case_sensitive=False)
]
CustomAssignments = Annotated[
    Path | None, make_option("Your own assignments. Their code is run.", "--from", metavar="DIR")
]
AsJson = Annotated[bool, make_option("Print the result as JSON.", "--json")]


def drop_none(**options: Any) -> dict[str, Any]:
    """Return the options that were given, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def split_commas(text: str | None) -> list[str] | None:
    """Return the stripped items of a comma-separated option, or None if it was not given."""
    return None if text is None else [item.strip() for item in text.split(",")]


def parse_key_values(texts: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE options."""
    values = {}
    for name, separator, value in (text.partition("=") for text in texts or []):
        if not separator:
            raise ValueError(f"expected NAME=VALUE, got {name!r}")
        values[name.strip().replace("-", "_")] = _parse_literal(value.strip())
    return values


def parse_wrappers(texts: list[str] | None) -> list[dict[str, Any]] | None:
    """Parse --wrapper options into `RunConfig.wrappers`, or return None if there are none."""
    return list(map(_parse_wrapper, texts)) if texts else None


def apply_names(task: Task, feature_names: str | None, action_names: str | None) -> None:
    """Apply --names and --action-names to an agent's task."""
    names: Any = split_commas(feature_names)
    if names and any("=" in item for item in names):
        pairs = [
            item.split("=", 1) if "=" in item else (Label.parse(item).name, item) for item in names
        ]
        names = {key.strip(): label for key, label in pairs}
    task.rename(names, split_commas(action_names))


def format_command(command: str, config: RunConfig, agent: str | None) -> str:
    """Return the shell line that runs `command` with `config`, with --agent only if `agent`."""
    words = ["somrl", command, config.env]
    options = {"--agent": agent, "--quantiser": config.quantiser, "--steps": config.steps}
    for flag, value in (options | {"--copies": config.copies > 1 and config.copies}).items():
        words += [flag, str(value)] if value else []
    settings = config.agent_settings | config.quantiser_settings
    for flag, values in ("-e", config.env_args), ("--set", settings):
        for name, value in values.items():
            words += flag, f"{name}={_format_literal(value)}"
    for wrapper in config.wrappers:
        arguments = ", ".join(f"{name}={value!r}" for name, value in wrapper["args"].items())
        words += "--wrapper", wrapper["id"] + (arguments and f"({arguments})")
    return shlex.join(words)


def _parse_wrapper(text: str) -> dict[str, Any]:
    """Parse NAME or NAME(ARG=VALUE, ...), without evaluating it."""
    name, bracket, arguments = text.partition("(")
    with suppress(SyntaxError):
        match ast.parse(f"wrapper({arguments if bracket else ')'}", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords) if all(item.arg for item in keywords):
                values = {item.arg: _parse_literal(ast.unparse(item.value)) for item in keywords}
                return {"id": name.strip(), "args": values}
    raise ValueError(f"--wrapper expects NAME or NAME(ARG=VALUE, ...), got {text!r}")


def _parse_literal(text: str) -> Any:
    """Return the Python or JSON value that `text` spells, or else `text` itself."""
    constants = {"true": True, "false": False, "none": None, "null": None}
    try:
        return json.loads(json.dumps(ast.literal_eval(text)))
    except ValueError, SyntaxError, TypeError:
        return constants.get(text.lower(), text)


def _format_literal(value: Any) -> str:
    """Return the shortest text that `_parse_literal` reads as `value`."""
    if isinstance(value, str) and _parse_literal(value.strip()) == value:
        return value
    if isinstance(value, list | tuple) and len(value) > 1:
        return ",".join(map(repr, value))
    return repr(value)
