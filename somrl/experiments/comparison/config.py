"""The schema of an experiment (environments x contenders x seeds), and its file parser."""

import json
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import field
from itertools import product
from math import isfinite, prod
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium as gym
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints
from pydantic_core import PydanticCustomError

from somrl.agents.factory import AUTO
from somrl.common.formatting import collapse_whitespace
from somrl.common.settings import Configurable, Count, Fraction, format_unknown_name, validate_value
from somrl.experiments.baselines.registry import get_import_name
from somrl.experiments.execution.kinds import FixedPolicyKind, Variant, get_kind
from somrl.experiments.runs.migrations import migrate_agent_settings, rename_settings

MAX_FILE_BYTES = 2**20
MAX_RUNS = 100_000


def _parse_threshold(value: Any) -> Any:
    if value in (None, "spec", "none"):
        return value
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool) and isfinite(float(value)):
            return float(value)
    raise PydanticCustomError("threshold", "expected a number, 'spec' or 'none'")


def _validate_score_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise PydanticCustomError("range", "expected [low, high] with low < high")
    return bounds


NonNegativeInt = Annotated[int, Field(ge=0, lt=2**31)]
PositiveFloat = Annotated[float, Field(gt=0)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Names = Name | Annotated[list[Name], Field(min_length=1)]
Threshold = Annotated[Literal["spec", "none"] | float | None, BeforeValidator(_parse_threshold)]
ScoreRange = Annotated[tuple[float, float], AfterValidator(_validate_score_range)]
Budget = Literal["same", "published"] | Count


class Environment(Configurable):
    """An environment of an experiment, and how runs on it are evaluated.

    Attributes:
        id: A Gymnasium id, or `module:Id`.
        label: Its name in the results; by default `id`.
        args: Arguments of `gym.make`.
        eval_args: Arguments that override some of `args` in evaluation.
        wrappers: Wrappers, innermost first. Each is a name in `gymnasium.wrappers`, a
            `module:Class`, or a dict with either as its `id`, and `args`.
        eval_wrappers: Wrappers that replace all of `wrappers` in evaluation.
        solved: The mean return that solves the task, or "none". "spec" is the registered
            `reward_threshold`, which applies only if no argument or wrapper changes the task.
        best_return: An upper bound on an episode's return. With it, a check ends as soon as
            `solved` is unreachable.
        score_range: The returns that score 0 and 1 in the aggregate; by default the random
            policy's return and `solved`.
        steps: Overrides `Experiment.steps`.
        baseline_steps: Overrides `Experiment.baseline_steps`.
        baseline_seconds: Overrides `Experiment.baseline_seconds`.
        check_every: Overrides `Experiment.check_every`.
        check_growth: Overrides `Experiment.check_growth`.
        check_episodes: Overrides `Experiment.check_episodes`.
        episodes: Overrides `Experiment.episodes`.

    Raises:
        ValueError: If a setting is invalid.
    """

    id: Name
    label: Name | None = None
    args: dict[str, Any] = field(default_factory=dict)
    eval_args: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    eval_wrappers: list[Any] | None = None
    solved: Threshold = "spec"
    best_return: float | None = None
    score_range: ScoreRange | None = None
    steps: Count | None = None
    baseline_steps: Budget | None = None
    baseline_seconds: PositiveFloat | None = None
    check_every: NonNegativeInt | None = None
    check_growth: Fraction | None = None
    check_episodes: Count | None = None
    episodes: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.wrappers = list(map(_parse_wrapper, self.wrappers))
        self.eval_wrappers = self.eval_wrappers and list(map(_parse_wrapper, self.eval_wrappers))

    @property
    def name(self) -> str:
        """`label`, or `id` if there is none."""
        return self.label or self.id


class Contender(Configurable):
    """One contender, or one for each combination of agents, quantisers and swept values.

    Attributes:
        agent: A somrl agent's name, a baseline such as "ppo", "linear-search", a planner such as
            "potential-field", `module:Name`, or a list of these. `module:Name`, or the object
            itself, may be a somrl or Stable-Baselines3 class, a function of the observation, or
            anything with `predict`.
        label: Its name in the results; by default made from the agent and the quantiser.
        quantiser: A name or a list; "raw" is none. By default maps for somrl's agents, and "raw"
            for the others.
        settings: Settings of the agent or the quantiser, assigned by name.
        published_settings: If False, a baseline uses its general settings on every task.
        sweep: Settings, each with a list of values to try.
        copies: The number of environments to train in.
        environments: The labels of the environments to run on; by default all.

    Raises:
        ValueError: If a setting is invalid.
    """

    agent: Any = AUTO
    label: Name | None = None
    quantiser: Names | None = None
    settings: dict[str, Any] | None = None  # type: ignore[assignment]
    published_settings: bool = True
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = field(default_factory=dict)
    copies: Annotated[int, Field(ge=1, le=4096)] | None = None
    environments: Names | None = None

    def __post_init__(self) -> None:  # the field `settings` hides the property that the base reads
        vars(self).update(self.validate_settings(vars(self)))
        if not (agents := list(map(_parse_agent, to_list(self.agent)))):
            raise ValueError("agent=[] is not valid: expected at least one agent")
        self.agent = agents if isinstance(self.agent, list) else agents[0]

    @property
    def choices(self) -> list[list[Any]]:
        """The agents, the quantisers, and the values of each swept setting."""
        return [to_list(self.agent), to_list(self.quantiser), *self.sweep.values()]

    def variants(self) -> Iterator[Variant]:
        """Enumerate the combinations of `choices`.

        Yields:
            The label, agent, quantiser and settings of each combination.
        """
        agents, quantisers, *_ = self.choices
        for agent, quantiser, *values in product(*self.choices):
            swept = dict(zip(self.sweep, values, strict=True))
            agent, quantiser = _normalise_name(agent), _normalise_name(quantiser)
            names = [format_agent(agent).strip("<>")] if not self.label or len(agents) > 1 else []
            names += [quantiser] if quantiser and (not self.label or len(quantisers) > 1) else []
            words = [self.label, "+".join(names), *(f"{key}={swept[key]}" for key in swept)]
            label, settings = " ".join(filter(None, words)), (self.settings or {}) | swept
            yield Variant(label, agent, quantiser, settings, self.copies, self.published_settings)

    def runs_on(self, environment: Environment) -> bool:
        """Test whether this contender applies to an environment.

        Args:
            environment: An environment of the experiment.

        Returns:
            True if `environments` is None or includes its name.
        """
        return self.environments is None or environment.name in to_list(self.environments)


class Experiment(Configurable):
    """A comparison to run: every contender on every environment with every seed.

    A check is a periodic evaluation of the greedy policy during training.

    Attributes:
        environments: `Environment`s, dicts of their settings, or ids.
        contenders: `Contender`s, dicts of their settings, rules, or names such as "sarsa+tiles".
        title: The report's heading; by default the names of the environments.
        seeds: The number of seeds, counting from 0, or a list of them.
        steps: The training budget; by default 50,000, or 300,000 for more than 6 features.
        check_every: Steps between checks; 0 disables them.
        check_growth: Lengthens the interval between checks to this fraction of the steps so far.
        check_episodes: Episodes in each check.
        episodes: Episodes in the final evaluation.
        baseline_steps: The baselines' budget: "same", a number, or "published" for the budget of
            their published settings.
        baseline_seconds: A limit on each baseline's training time.
        stop_when_solved: Whether a run ends after two consecutive checks at the reward threshold.
        pictures: Whether to plot the maps of each contender's first seed.
        keep_agents: Whether to save each run's agent in its directory.
        files: Files and directories, below the working directory, that runs depend on and that
            somrl does not detect.

    Raises:
        ValueError: If a setting is invalid, two environments share a name, or there are more than
            100,000 runs.
    """

    environments: Annotated[list[Any], Field(min_length=1)]
    contenders: Annotated[list[Any], Field(min_length=1)] = field(default_factory=lambda: [AUTO])
    title: Name | None = None
    seeds: Count | Annotated[list[NonNegativeInt], Field(min_length=1)] = 5
    steps: Count | None = None
    check_every: NonNegativeInt = 2_500
    check_growth: Fraction = 0.0
    check_episodes: Count = 20
    episodes: Count = 100
    baseline_steps: Budget = "same"
    baseline_seconds: PositiveFloat | None = None
    stop_when_solved: bool = False
    pictures: bool = True
    keep_agents: bool = False
    files: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.environments = _parse_items(Environment, self.environments, lambda name: {"id": name})
        self.contenders = _parse_items(Contender, self.contenders, _parse_contender_name)
        names = [environment.name for environment in self.environments]
        check_unique_labels("environments", names)
        for number, contender in enumerate(self.contenders, 1):
            for name in to_list(contender.environments or []):
                if name not in names:
                    message = format_unknown_name("environment", name, names)
                    raise ValueError(f"contender {number}: {message}")
        seed_count = self.seeds if isinstance(self.seeds, int) else len(self.seeds)
        variant_count = sum(prod(map(len, contender.choices)) for contender in self.contenders)
        if (runs := seed_count * variant_count * len(names)) > MAX_RUNS:
            raise ValueError(
                f"environments x contenders x seeds is {runs:,}; the limit is {MAX_RUNS:,}"
            )
        if len(set(self.seed_list)) < seed_count:
            raise ValueError(f"seeds={self.seeds} lists a seed twice")

    @property
    def seed_list(self) -> list[int]:
        """The seeds, as a list."""
        return list(range(self.seeds)) if isinstance(self.seeds, int) else self.seeds

    def chosen(self, name: str, environment: Environment) -> Any:
        """Look up a setting that an environment can override.

        Args:
            name: The setting, such as "steps".
            environment: An environment of the experiment.

        Returns:
            The environment's value, or the experiment's if that is None.
        """
        value = getattr(environment, name)
        return getattr(self, name) if value is None else value

    def variants(self, environment: Environment) -> list[Variant]:
        """List what runs on an environment.

        Args:
            environment: An environment of the experiment.

        Returns:
            The variants of every contender that runs on it.
        """
        contenders = [contender for contender in self.contenders if contender.runs_on(environment)]
        return [variant for contender in contenders for variant in contender.variants()]

    @staticmethod
    def read(path: str | os.PathLike) -> Experiment:
        """Read an experiment from a file.

        Args:
            path: A TOML file, or the `experiment.json` that a comparison wrote.

        Returns:
            The experiment. Settings that an earlier version stored as JSON are migrated.

        Raises:
            ValueError: If the file is invalid, not UTF-8, or larger than 1 MiB.
            OSError: If the file cannot be read.
        """
        path = Path(path)
        is_json = path.suffix.lower() == ".json"
        with add_error_context(str(path)), path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
            try:
                text = content.decode("utf-8-sig")
            except UnicodeDecodeError:
                raise ValueError("the file is not UTF-8 text: save it as UTF-8") from None
            experiment = _parse_table(
                Experiment, json.loads(text) if is_json else tomllib.loads(text)
            )
        for contender in experiment.contenders if is_json else ():
            settings, contender.sweep = contender.settings, rename_settings(contender.sweep)
            contender.settings = settings and migrate_agent_settings(contender.agent, settings)
        return experiment

    def to_json(self) -> str:
        """Serialise the experiment.

        Returns:
            The text of `experiment.json`. A rule with no import path is written as `<name>`.
        """

        def serialise(value: Any) -> Any:
            if isinstance(value, Contender):
                agents = list(map(format_agent, to_list(value.agent)))
                return vars(value) | {"agent": agents if agents[1:] else agents[0]}
            return vars(value) if isinstance(value, Configurable) else str(value)

        return json.dumps(self, default=serialise, indent=2, ensure_ascii=False)


@contextmanager
def add_error_context(location: str) -> Iterator[None]:
    """Re-raise a configuration error as a one-line `ValueError` that starts with `location`."""
    try:
        yield
    except (ValueError, gym.error.Error, RecursionError) as error:
        raise ValueError(f"{location}: {collapse_whitespace(str(error))}") from error


def to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def check_unique_labels(category: str, labels: list[str]) -> None:
    """Reject duplicates, ignoring case as some file systems do: labels name directories."""
    seen = set()
    for label in labels:
        if label.casefold() in seen:
            raise ValueError(f"two {category} are called {label!r}: give each its own label")
        seen.add(label.casefold())


def format_agent(agent: object) -> str:
    """Return a name unchanged, and an object as `<name>`, which cannot be imported."""
    if isinstance(agent, str):
        return agent
    return f"<{getattr(agent, '__name__', type(agent).__name__).strip('<>')}>"


def _normalise_name(name: Any) -> Any:
    is_short_name = isinstance(name, str) and ":" not in name and not name.startswith("<")
    return name.lower() if is_short_name else name


def _parse_agent(agent: object) -> Any:
    """Replace a class or a function by its `module:Name`, if any process can import that."""
    if isinstance(agent, str) or not (callable(agent) or hasattr(agent, "predict")):
        return validate_value("agent", agent, Name)
    if not (name := get_import_name(agent)):
        return agent
    is_script_policy = name.startswith("__main__:") and isinstance(get_kind(agent), FixedPolicyKind)
    return agent if is_script_policy else name


def _parse_wrapper(wrapper: Any) -> dict[str, Any]:
    wrapper = dict(wrapper) if isinstance(wrapper, Mapping) else {"id": wrapper}
    for key in wrapper.keys() - {"id", "args"}:
        raise ValueError(f"a wrapper has only `id` and `args`: put {key} in `args`")
    name = wrapper.get("id")
    name = validate_value("a wrapper's id", get_import_name(name) if callable(name) else name, Name)
    return {"id": name, "args": validate_value("args", wrapper.get("args", {}), dict[str, Any])}


def _parse_contender_name(name: Any) -> dict[str, Any]:
    if not isinstance(name, str):
        return {"agent": name}
    return dict(zip(("agent", "quantiser"), name.split("+", 1), strict=False))


def _parse_items[T: Configurable](cls: type[T], items: list, parse_name: Callable) -> list[T]:
    parsed = []
    for number, item in enumerate(items, 1):
        with add_error_context(f"{cls.__name__.lower()} {number}"):
            if isinstance(item, str) or callable(item) or hasattr(item, "predict"):
                item = parse_name(item)
            parsed.append(item if isinstance(item, cls) else _parse_table(cls, item))
    return parsed


def _parse_table[T: Configurable](cls: type[T], table: Any) -> T:
    if not isinstance(table, Mapping):
        raise ValueError(f"expected a table of settings, got {table!r}")
    settings = cls.validate_settings(table)
    required = {"Environment": "id", "Experiment": "environments"}.get(cls.__name__)
    if required and required not in settings:
        raise ValueError(f"the required key {required!r} is missing")
    return cls(**settings)
