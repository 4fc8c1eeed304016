"""A policy with its scaling, metric and slopes multiplied out, as C and ONNX compute it.

Every formula takes x = clip(observation - centre, *bounds). The centre is subtracted first and is
exact in float32, so a feature's offset costs no precision. An affine map is an array of shape
(..., features + 1), whose rows hold a coefficient for each feature and then the intercept.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from somrl.common.matrices import apply_matrix, invert_matrix
from somrl.encoding.encoder import EncodedObservations
from somrl.encoding.novelty import NOVELTY_THRESHOLD
from somrl.exporters.policy_spec import LevelSpec, PolicySpec, SearchSpec, SlopeSpec
from somrl.tabular.actions import get_box_bounds, is_integer_box
from somrl.tabular.local_linear import MAX_OFFSET
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.tabular.masks import select_least_masked

MAX_RANK_ERROR = 0.9  # of the interpolated novelty, in quantiles
BOUND_TOLERANCE = 1e-5  # of a feature's range: a unit's bound this close to the global one is equal


class FoldedSearch(NamedTuple):
    """Finds the winners with either `gates`, or `transform` and `levels`.

    On one flat map, |x - w|^2 differs between units by an affine function of x. So unit 0 scores
    0, unit u scores gates[u - 1](x), and the first highest score wins. Otherwise z = transform(x),
    and the levels are searched as in `SearchSpec`.
    """

    centre: np.ndarray
    bounds: np.ndarray  # (2, features)
    gates: np.ndarray | None  # affine: (units - 1, features + 1)
    transform: np.ndarray | None  # affine: (features, features + 1), or (features, 2) if diagonal
    levels: list[LevelSpec]

    @property
    def is_diagonal(self) -> bool:
        return self.transform is not None and self.transform.shape[1] == 2

    def find_winners(self, x: np.ndarray) -> np.ndarray:
        """Return the winners, with shape (maps, states)."""
        if self.transform is None:
            assert self.gates is not None
            scores = np.pad(_apply_affine(self.gates, x[:, None]), [(0, 0), (1, 0)])
            return scores.argmax(axis=1)[None]
        inputs = x[..., None] if self.is_diagonal else x[:, None]
        z = _apply_affine(self.transform, inputs).astype(np.float32)
        winners = np.zeros((len(self.levels[0].weights), len(x)), int)
        for columns, weights, metric in self.levels:
            for nets, map_metric, units in zip(weights, metric, winners, strict=True):
                distances = np.zeros((len(x), nets.shape[2]), np.float32)
                for f in np.flatnonzero(map_metric):
                    delta = z[:, columns[f], None] - nets[units if len(nets) > 1 else 0, f]
                    distances += map_metric[f] * delta * delta
                units[:] = units * nets.shape[2] + distances.argmin(axis=1)
        return winners


class FoldedNovelty(NamedTuple):
    """`DistanceNovelty` on observation - midpoints, with its quantiles interpolated."""

    midpoints: np.ndarray  # of known_ranges[0], which can be far narrower than the search's bounds
    prototypes: np.ndarray | None  # with gates: (units, features), within known_ranges[0]
    inverse: np.ndarray | None  # otherwise: from the sum of the winners' weights, like `transform`
    known_ranges: np.ndarray  # (ranges, 2, features)
    gains: np.ndarray  # 1 / spans
    knots: np.ndarray  # (2, knots): distances and their scores


class FoldedPolicy(NamedTuple):
    """A greedy policy, whose outputs are the sum of the winners' rules.

    The outputs are the action before clipping or, if `spec` has choices, their preferences.
    """

    spec: PolicySpec
    dtype: type[np.floating]  # of everything but the observation, the action and `search.levels`
    search: FoldedSearch | None  # None for discrete observations, as is `novelty`
    novelty: FoldedNovelty | None
    rules: np.ndarray  # (maps, units, outputs), or affine maps of x if `spec` has slopes
    rule_bounds: np.ndarray | None  # (maps, units, 2, features): each rule's own `bounds`
    mask_classifier: MaskClassifier | None

    @property
    def omits_first_choice(self) -> bool:
        """Whether preferences are relative to that of choice 0, which then needs no rule."""
        return self.spec.choices is not None and self.rules.shape[2] < len(self.spec.choices)

    @property
    def is_index_action(self) -> bool:
        """Whether each choice is its own index."""
        choices = self.spec.choices
        return choices is not None and np.array_equal(choices.ravel(), np.arange(len(choices)))

    @property
    def unit_choices(self) -> np.ndarray | None:
        """The index of each unit's choice, if that depends on nothing but one winner."""
        spec = self.spec
        if spec.choices is None or spec.slopes or spec.has_masks or len(self.rules) > 1:
            return None
        return self.rules[0].argmax(axis=1)

    @np.errstate(over="ignore", invalid="ignore")
    def run(self, encoded: EncodedObservations) -> np.ndarray:
        """Return the indices of the choices, or else the actions, in the arithmetic of the C."""
        spec, features, winners = self.spec, encoded.features.astype(self.dtype), encoded.state.T
        if self.search:
            centred = features - self.search.centre
            winners = self.search.find_winners(x := centred.clip(*self.search.bounds))
        outputs = np.zeros((len(features), self.rules.shape[2]), self.rules.dtype)
        for m, units in enumerate(winners):
            if self.rule_bounds is not None:
                x = centred.clip(*self.rule_bounds[m, units].swapaxes(0, 1))
            rules = self.rules[m, units]
            outputs += _apply_affine(rules, x[:, None]) if spec.slopes else rules
        if spec.choices is None:
            actions = outputs.clip(*get_box_bounds(spec.task.action_space))
            return actions.round() if is_integer_box(spec.task.action_space) else actions
        outputs = np.pad(outputs, [(0, 0), (int(self.omits_first_choice), 0)])
        if spec.masked is not None:
            outputs[spec.masked[0, winners[0]] > 0] = -np.inf
        elif self.mask_classifier:
            outputs[~select_least_masked(self.mask_classifier.predict_rates(features))] = -np.inf
        return outputs.argmax(axis=1)


def iter_foldings(spec: PolicySpec, gates_start_at_zero: bool = False) -> Iterator[FoldedPolicy]:
    """Yield the forms of a policy, from the cheapest to the most precise.

    Args:
        spec: The policy.
        gates_start_at_zero: Whether the form with gates is centred on the lower clip bounds. That
            is less precise, but lets a rectifier clip.
    """
    search = spec.search
    centre = _compute_mean_prototype(search) if search else None
    if search and len(spec.table) == len(search.levels) == 1:
        gate_centre = search.clip_bounds[0] if gates_start_at_zero else centre
        yield _fold_policy(spec, gate_centre, np.float32, has_gates=True)
    for dtype in np.float32, np.float64:
        yield _fold_policy(spec, centre, dtype, has_gates=False)


def _compute_mean_prototype(search: SearchSpec) -> np.ndarray:
    matrix, offset = _compute_transform(search, np.zeros(search.scaling.shape[1]))
    scaled = np.empty(len(offset))
    for columns, weights, _ in search.levels:
        scaled[columns] = weights.mean(axis=(0, 1, 3))
    return apply_matrix(scaled - offset, invert_matrix(matrix)).clip(*search.clip_bounds)


def _fold_policy(
    spec: PolicySpec, centre: np.ndarray | None, dtype: type[np.floating], has_gates: bool
) -> FoldedPolicy:
    search = novelty = rule_bounds = classifier = None
    rules = spec.table.astype(float)[..., None]
    if spec.search and centre is not None:
        origin = _round_origin(centre, spec.search.clip_bounds)
        search = _fold_search(spec.search, origin, dtype, has_gates)
        novelty = _fold_novelty(spec, dtype, has_gates)
        if spec.slopes:
            rules, rule_bounds = _fold_slopes(spec.slopes, rules, origin, search.bounds)
        classifier = spec.mask_classifier and _convert_classifier(spec.mask_classifier, dtype)
    if spec.choices is None:
        low, high = get_box_bounds(spec.task.action_space)
        rules *= (high / 2 - low / 2)[:, None] / len(rules)
        rules[-1, :, :, -1] += high / 2 + low / 2  # last, so that it is rounded only once
    elif has_gates and spec.slopes and len(spec.choices) > 1:
        rules = rules[:, :, 1:] - rules[:, :, :1]
    rules = _convert_precision(rules if spec.slopes else rules[..., 0], dtype)
    return FoldedPolicy(spec, dtype, search, novelty, rules, rule_bounds, classifier)


def _round_origin(centre: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Round to float32, except a constant feature: that minus its centre is 0 in any precision."""
    return np.where(bounds[0] < bounds[1], _convert_precision(centre, np.float32), bounds[0])


def _fold_search(
    search: SearchSpec, origin: np.ndarray, dtype: type[np.floating], has_gates: bool
) -> FoldedSearch:
    """Express the search in x, which is 0 at the observation `origin`."""
    centre = _convert_precision(origin, np.float32).astype(dtype)
    bounds = _convert_precision(search.clip_bounds - origin, dtype)
    matrix, offset = _compute_transform(search, origin)
    if not has_gates:
        transform = _convert_precision(np.column_stack([matrix.T, offset]), dtype)
        return FoldedSearch(centre, bounds, None, transform, search.levels)
    weights, metric = _get_flat_map(search)
    weights = weights - offset
    scores = np.column_stack([apply_matrix(weights * metric, matrix.T), -(weights**2) @ metric / 2])
    return FoldedSearch(centre, bounds, _convert_precision(scores[1:] - scores[0], dtype), None, [])


def _fold_novelty(spec: PolicySpec, dtype: type[np.floating], has_gates: bool) -> FoldedNovelty:
    assert spec.search and spec.novelty
    known_ranges, spans, quantiles = spec.novelty
    origin = _round_origin(known_ranges[0].mean(axis=0), known_ranges[0])
    ranges = [bounds - origin for bounds in known_ranges]
    ranges[1:] = [bounds for bounds in ranges[1:] if (bounds != ranges[0]).any()]
    matrix, offset = _compute_transform(spec.search, origin)
    inverse, prototypes, affine_inverse = invert_matrix(matrix), None, None
    if has_gates:
        weights = _get_flat_map(spec.search)[0]
        prototypes = _convert_precision(
            apply_matrix(weights - offset, inverse).clip(*ranges[0]), dtype
        )
    else:
        columns = inverse.T / len(spec.table), -apply_matrix(offset, inverse)
        affine_inverse = _convert_precision(np.column_stack(columns), dtype)
    arrays = (
        _convert_precision(array, dtype) for array in (ranges, 1 / spans, _select_knots(quantiles))
    )
    midpoints = _convert_precision(origin, np.float32).astype(dtype)
    return FoldedNovelty(midpoints, prototypes, affine_inverse, *arrays)


def _compute_transform(search: SearchSpec, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and the offset in z = (observation - origin) @ matrix + offset."""
    mean, gain = search.scaling
    mixing = np.ones_like(gain) if search.mixing is None else search.mixing
    return mixing * gain, (apply_matrix(origin, mixing) - mean) * gain


def _get_flat_map(search: SearchSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (units, features) and the metric (features,) of the only map."""
    ((columns, weights, metric),) = search.levels
    return weights[0, 0, columns.argsort()].T, metric[0, columns.argsort()]


def _fold_slopes(
    slopes: SlopeSpec, levels: np.ndarray, origin: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the affine rules and their bounds, or None if those are all equal to `bounds`."""
    low, high, mean, gain = slopes.scaling
    # The slopes multiply clip(scale * x + shift, -MAX_OFFSET, MAX_OFFSET).
    scale = gain * slopes.sharpness
    shift = ((origin - mean) * gain - slopes.centres) * slopes.sharpness
    intercepts = levels + slopes.slopes @ shift[..., None]
    rules = np.concatenate([slopes.slopes * scale[:, :, None], intercepts], axis=3)
    with np.errstate(divide="ignore"):
        limits = (-MAX_OFFSET - shift) / scale, (MAX_OFFSET - shift) / scale
    rule_bounds = np.stack([(limit - origin).clip(*limits) for limit in (low, high)], axis=2)
    is_equal = abs(rule_bounds - bounds) <= BOUND_TOLERANCE * (high - low)
    is_unused = ~rules[..., :-1].any(axis=2, keepdims=True)
    return rules, None if (is_equal | is_unused).all() else _convert_precision(
        rule_bounds, bounds.dtype.type
    )


def _convert_classifier(classifier: MaskClassifier, dtype: type[np.floating]) -> MaskClassifier:
    """Round the thresholds down, which changes no comparison with a number of type `dtype`."""
    nearest = _convert_precision(classifier.thresholds, dtype)
    return classifier._replace(
        centre=_convert_precision(classifier.centre, dtype),
        projections=_convert_precision(classifier.projections, dtype),
        thresholds=np.where(
            nearest > classifier.thresholds, np.nextafter(nearest, -np.inf), nearest
        ),
    )


def _select_knots(quantiles: np.ndarray) -> np.ndarray:
    """Return a few distances and scores that interpolate all, by the Douglas-Peucker algorithm."""
    count, distances = len(quantiles), quantiles.astype(float)
    exact = (np.arange(count) + 0.5) / count
    scores, threshold_index = exact.copy(), int(NOVELTY_THRESHOLD * count)
    scores[threshold_index] = NOVELTY_THRESHOLD  # the same states exceed it as in Python
    is_knot = np.isin(np.arange(count), [0, threshold_index, count - 1])
    is_inside_tie = np.pad(distances[2:] == distances[:-2], 1)
    while True:
        errors = abs(np.interp(distances, distances[is_knot], scores[is_knot]) - exact)
        errors[is_knot | is_inside_tie] = 0
        if errors.max() <= MAX_RANK_ERROR / count:
            return np.array([distances, scores])[:, is_knot]
        is_knot[errors.argmax()] = True


def _apply_affine(rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Sum in the order of the C, and round each step to the type of the arguments."""
    total = rows[..., -1]
    for f in range(x.shape[-1]):
        total = total + rows[..., f] * x[..., f]
    return total


def _convert_precision(values: ArrayLike, dtype: type[np.floating]) -> np.ndarray:
    """Round to `dtype`, and saturate at its largest finite value."""
    limit = float(np.finfo(dtype).max)
    return np.asarray(values, float).clip(-limit, limit).astype(dtype)
