"""A greedy policy as plain arrays, from which every export format is written."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
lazy from scipy.stats import rankdata

from somrl.agents import BaseAgent, BasePolicy, TablePolicy
from somrl.agents.policy import NO_TRAINING_STATES_MESSAGE
from somrl.common.serialisation import is_builtin_class
from somrl.encoding.novelty import CountNovelty, DistanceNovelty
from somrl.quantisers import PrototypeEnsemble
from somrl.tabular.local_linear import LocalLinearTable
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.tabular.masks import select_least_masked
from somrl.tabular.table import Table
from somrl.training.env_context import Task
from somrl.training.normalisation import Normalisation

FLOAT32_MAX = float(np.finfo(np.float32).max)
MAX_ABS_VALUE = FLOAT32_MAX / 2
# With `policy_methods` of the agent, these are the methods whose logic an export reproduces.
TABLE_METHODS = ("__getitem__",)
CONTINUOUS_ACTION_METHODS = ("decode",)
QUANTISER_METHODS = ("encode", "find_winners")


class LevelSpec(NamedTuple):
    """One level of every map. It has one net for each unit of the level above."""

    columns: np.ndarray  # the indices of its features
    weights: np.ndarray  # (maps, nets, columns, units)
    metric: np.ndarray  # (maps, columns)


class SearchSpec(NamedTuple):
    """The winner search.

    z = (clip(x, *clip_bounds) @ mixing - scaling[0]) * scaling[1]. Then, level by level, the winner
    is the first unit that minimises sum(metric * (z - weights)^2).
    """

    clip_bounds: np.ndarray
    mixing: np.ndarray | None
    scaling: np.ndarray
    levels: list[LevelSpec]


class SlopeSpec(NamedTuple):
    """The local linear terms of a table.

    z = (clip(x, *scaling[:2]) - scaling[2]) * scaling[3]. Then each winner adds
    slopes @ clip((z - centres) * sharpness, -2, 2) to its row.
    """

    scaling: np.ndarray
    centres: np.ndarray  # (maps, units, features)
    sharpness: np.ndarray
    slopes: np.ndarray  # (maps, units, columns, features)


class NoveltySpec(NamedTuple):
    """The arrays of `DistanceNovelty`."""

    known_ranges: np.ndarray
    spans: np.ndarray
    quantiles: np.ndarray


class PolicySpec(NamedTuple):
    """A greedy policy.

    The mean of the winners' rows in `table` is a preference for each of `choices`. If `choices` is
    None, it is the action itself, scaled to [-1, 1] in each dimension.
    """

    task: Task  # for its spaces and names
    table: np.ndarray  # (maps, units, columns)
    choices: np.ndarray | None
    slopes: SlopeSpec | None
    # With maps:
    search: SearchSpec | None
    novelty: NoveltySpec | None
    mask_classifier: MaskClassifier | None
    # With discrete observations:
    novelty_scores: np.ndarray | None  # (units,)
    masked: np.ndarray | None  # in the shape of `table`: 1 masks a choice

    @property
    def has_masks(self) -> bool:
        return self.masked is not None or self.mask_classifier is not None

    @property
    def wrapper_notice(self) -> str:
        return format_wrapper_notice(self.task)

    @property
    def row_offsets(self) -> np.ndarray:
        """For discrete observations: what each one-hot feature adds to the row index."""
        scalars = self.task.names.scalars
        counts = [len(scalar.values) if scalar.values else 2 for scalar in scalars]
        strides = self.task.unit_count // np.cumprod(counts)
        digits = [np.arange(len(scalar.values)) if scalar.values else [1] for scalar in scalars]
        return np.concatenate(list(map(np.multiply, digits, strides, strict=True)))


def format_wrapper_notice(task: Task) -> str:
    """Name the wrappers that the export's user must reproduce. Empty if there are none."""
    names = ", ".join(task.wrapper_names)
    return names and (
        f"Trained under wrappers that this export does not include (outermost first): {names}. "
        "Apply their changes to observations and actions around it."
    )


def build_policy_spec(agent: BasePolicy) -> PolicySpec:
    """Extract an agent's greedy policy, or raise an error that says why it cannot be exported."""
    _check_exportable(agent)
    tables, choices = agent.get_policy_tables(), agent.actions.get_choices()
    table, slopes = np.mean([table.array for table in tables], axis=0), _extract_slopes(tables[0])
    max_abs_value = np.max([abs(array).max() for array in (table, *(slopes or ())[1:])])
    if not max_abs_value < MAX_ABS_VALUE:
        raise ValueError(
            f"cannot export {type(agent).__name__}: its tables hold NaN or a magnitude of at least "
            f"{MAX_ABS_VALUE:.1e} (found {max_abs_value}), so learning diverged: reduce alpha"
        )
    if choices is not None:  # single precision must not round a small margin to a tie
        is_lookup = len(table) == 1 and slopes is None
        table = rankdata(table, "min", axis=2) if is_lookup else table - table.max(2, keepdims=True)
    search = novelty = classifier = scores = masked = None
    match agent.novelty_estimator:
        case DistanceNovelty(ensemble, known_ranges, spans, quantiles):
            search, novelty = _extract_search(ensemble), NoveltySpec(known_ranges, spans, quantiles)
        case CountNovelty() as estimator:
            scores = estimator.scores
        case _:
            raise ValueError(NO_TRAINING_STATES_MESSAGE)
    if isinstance(agent, BaseAgent) and (masks := agent.mask_cache).has_masks:
        classifier = masks.classifier  # it takes raw features already
        if not search:
            masked = np.float32(~select_least_masked(masks.masked_counts.array[0]))[None]
    elif isinstance(agent, TablePolicy):
        classifier = agent.mask_classifier
        if classifier and (normalisation := agent.task.normalisation):
            classifier = _denormalise_classifier(classifier, normalisation)
    task, table = agent.task, table.astype(np.float32)
    spec = PolicySpec(task, table, choices, slopes, search, novelty, classifier, scores, masked)
    return _fold_normalisation(spec, task.normalisation) if task.normalisation else spec


def _extract_search(ensemble: PrototypeEnsemble) -> SearchSpec:
    codebook, bounds = ensemble.codebook, ensemble.clip_bounds.clip(-FLOAT32_MAX, FLOAT32_MAX)
    levels = [LevelSpec(level.columns, level.weights, level.metric) for level in codebook.levels]
    return SearchSpec(bounds, codebook.mixing, codebook.scaling, levels)


def _extract_slopes(table: Table) -> SlopeSpec | None:
    if not (isinstance(table, LocalLinearTable) and (feature_count := table.cells.feature_count)):
        return None
    centres, sharpness = np.moveaxis(table.cells.shapes[..., :feature_count], 2, 0)
    return SlopeSpec(table.cells.scaling, centres, sharpness, table.slopes[..., :feature_count])


def _fold_normalisation(spec: PolicySpec, normalisation: Normalisation) -> PolicySpec:
    """Return the same policy as a function of raw features."""
    (mean, std), search, novelty, slopes = normalisation, spec.search, spec.novelty, spec.slopes
    assert search and novelty
    (centre, gain), mixing = search.scaling, search.mixing
    if mixing is None:
        centre, gain = centre * std + mean, gain / std
    else:
        centre, mixing = centre + (mean / std) @ mixing, mixing / std[:, None]
    if slopes:
        scaling = np.vstack([slopes.scaling[:3] * std + mean, slopes.scaling[3] / std])
        slopes = slopes._replace(scaling=scaling)
    clip_bounds, known_ranges = search.clip_bounds * std + mean, novelty.known_ranges * std + mean
    search = SearchSpec(clip_bounds, mixing, np.array([centre, gain]), search.levels)
    novelty = NoveltySpec(known_ranges, novelty.spans * std, novelty.quantiles)
    return spec._replace(search=search, novelty=novelty, slopes=slopes)


def _denormalise_classifier(
    classifier: MaskClassifier, normalisation: Normalisation
) -> MaskClassifier:
    """Return the same classifier as a function of raw features."""
    (mean, std), projection_count = normalisation, classifier.projections.shape[1]
    offsets = np.pad(mean, (0, projection_count))[classifier.input_indices]
    scales = np.pad(std, (0, projection_count), constant_values=1)[classifier.input_indices]
    return classifier._replace(
        centre=classifier.centre * std + mean,
        projections=classifier.projections / np.concatenate([std, std**2])[:, None],
        thresholds=classifier.thresholds * scales + offsets,
    )


def _check_exportable(agent: BasePolicy) -> None:
    if not isinstance(agent, BasePolicy):
        raise TypeError(
            f"only somrl's agents and TablePolicy can be exported, got a {type(agent).__name__}"
        )
    _check_not_overridden(agent, agent.policy_methods)
    for table in agent.get_policy_tables():
        _check_not_overridden(table, TABLE_METHODS)
    if agent.actions.get_choices() is None:
        _check_not_overridden(agent.actions, CONTINUOUS_ACTION_METHODS)
    if agent.task.indexer:
        quantiser = agent.task.indexer.quantiser
        if not isinstance(quantiser, PrototypeEnsemble):
            raise ValueError(
                f"cannot export a policy on {type(quantiser).__name__}, whose cells are not found "
                "by the nearest prototype: train with quantiser='som', 'k-means' or 'random'"
            )
        _check_not_overridden(quantiser, QUANTISER_METHODS)


def _check_not_overridden(component: object, method_names: Iterable[str]) -> None:
    for name in method_names:
        owner = next((cls for cls in type(component).__mro__ if name in vars(cls)), None)
        if name in vars(component) or (owner and not is_builtin_class(owner)):
            raise ValueError(
                f"cannot export this agent: {type(component).__name__} overrides `{name}`, and an "
                "export runs no Python, so its actions would differ from those of `predict`"
            )
