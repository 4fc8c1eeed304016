"""Fit one map with a linear rule per unit to a teacher's actions.

The map is trained as a mixture of experts (Jacobs et al. 1991). With z the standardised state, unit
u has the gate g_u = softmax(-|A (z - p_u)|^2 / 2), and its rule has the loss l_u. Adam minimises

    -log(sum_u g_u exp(-beta l_u)) / beta

in the rules, the prototypes p and the metric A. At beta = 1 the units compete for the states that
they predict best. As beta falls, the loss becomes sum_u g_u l_u, which hardens the gate into the
nearest-prototype search. Kohonen's rule also pulls on the prototypes, which keeps each among its
states and the lattice ordered.

Minibatch arrays are float32 with the states on their last axis, where NumPy reduces fastest.
"""

from typing import NamedTuple

import numpy as np

from somrl.common.matrices import apply_matrix, invert_matrix
from somrl.common.outliers import compute_clip_bounds
from somrl.distillation.sampling import Samples
from somrl.explainability.unit_rules import UnitRules
from somrl.som.codebook import Codebook
from somrl.som.initialisation import initialise_prototypes
from somrl.som.lattice import Lattice

BATCH_SIZE = 256
MAX_METRIC_FEATURES = 64  # with more, the metric is diagonal
MAX_SCALING_STATES, MAX_ORDERING_STATES = 10_000, 2_000
LEARNING_RATES = (0.02, 0.02, 0.1, 0.1)  # prototypes, transform, levels, slopes
CONTINUOUS_RATE_FACTOR = 0.3  # for the rules: actions in [-1, 1] are smaller than logits
BETA_SCHEDULE = (1.0, 0.05)
ACTION_SCALE = 0.2  # the loss of an action in [-1, 1] is quadratic below this error, then linear
KOHONEN_WEIGHT, NEIGHBOURHOOD_WIDTH = 0.1, 0.3
L1_WEIGHT = 5e-4
PRUNING_FRACTION = 0.7  # of the updates
MIN_TERM_RANGE = 0.05  # a term is pruned if it varies by less, relative to its rule's largest term
COLLINEAR_VARIANCES = 1e-8, 0.01  # of a direction in standardised units; less is rounding noise
MIN_METRIC_WEIGHT = 1e-4  # relative to the mean, so that the metric is invertible
MASKED_LOGIT = np.float32(-1e4)


class Parameters(NamedTuple):
    """The arrays that Adam updates, in standardised units."""

    prototypes: np.ndarray  # (units, features)
    transform: np.ndarray  # A: (features, features), or (features,) if diagonal
    levels: np.ndarray  # (outputs, units), at the initial prototypes
    slopes: np.ndarray  # (outputs, units, features), with no features if there are no slopes


def fit_rules(
    samples: Samples,
    shape: tuple[int, int],
    output_count: int,
    has_slopes: bool,
    previous: UnitRules | None,
    update_count: int,
    rng: np.random.Generator,
) -> UnitRules:
    """Return a map of `shape` that imitates `samples`, starting from `previous` of any shape."""
    subset = rng.choice(samples.features, MAX_SCALING_STATES)
    bounds = compute_clip_bounds(subset)
    low, high = samples.features.min(axis=0), samples.features.max(axis=0)
    bounds = np.where(bounds[0] < bounds[1], bounds, [low, high])  # the subset may miss a rare flag
    states = samples.features.clip(*bounds)
    centre, std = states.mean(axis=0), np.where(low < high, states.std(axis=0), 1)
    basis = _compute_basis(states - centre, std)
    z = apply_matrix(states - centre, basis).astype(np.float32)
    lattice = Lattice(shape)
    parameters = _initialise_parameters(
        z, lattice, output_count, has_slopes, previous, centre, basis, rng
    )
    anchors = parameters.prototypes.copy()
    _run_adam(parameters, anchors, samples._replace(features=z), lattice, update_count, rng)

    prototypes, transform, levels, slopes = (array.astype(float) for array in parameters)
    raw_slopes = None
    if has_slopes:
        levels += np.vecdot(slopes, prototypes - anchors)
        raw_slopes = apply_matrix(slopes.swapaxes(0, 1), basis.T) * (low < high)
    metric = apply_matrix(transform, transform.T)
    identity = _make_identity(basis)
    metric += MIN_METRIC_WEIGHT * np.mean(metric[identity > 0]) * identity
    metric = apply_matrix(apply_matrix(basis, metric), basis.T)
    raw_prototypes = centre + apply_matrix(prototypes, invert_matrix(basis))
    return UnitRules(shape, bounds, centre, std, raw_prototypes, metric, levels.T, raw_slopes)


def _compute_basis(offsets: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return the matrix that standardises `offsets`, or its diagonal if there are many features.

    It stretches only the differences between nearly collinear features, which gradient descent
    could not resolve. Full whitening would mix all features, so that no rule could be pruned.
    """
    if len(std) > MAX_METRIC_FEATURES:
        return 1 / std
    variances, axes = np.linalg.eigh(offsets.T @ offsets / np.outer(std, std) / len(offsets))
    is_collinear = (variances > COLLINEAR_VARIANCES[0]) & (variances < COLLINEAR_VARIANCES[1])
    axes, gains = axes[:, is_collinear], variances[is_collinear] ** -0.5
    return (np.eye(len(std)) + axes * (gains - 1) @ axes.T) / std[:, None]


def _make_identity(matrix: np.ndarray) -> np.ndarray:
    return np.eye(len(matrix)) if matrix.ndim == 2 else np.ones(len(matrix))


def _initialise_parameters(
    z: np.ndarray,
    lattice: Lattice,
    output_count: int,
    has_slopes: bool,
    previous: UnitRules | None,
    centre: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
) -> Parameters:
    """Continue from `previous`. A new lattice inherits the rules that apply at its prototypes."""
    transform, inverse = _make_identity(basis), invert_matrix(basis)
    levels = np.zeros((lattice.unit_count, output_count))
    slopes = np.zeros((*levels.shape, z.shape[1] * has_slopes))
    if previous and previous.shape == lattice.shape:
        prototypes = apply_matrix(previous.prototypes - centre, basis)
        root = np.linalg.cholesky if basis.ndim == 2 else np.sqrt
        transform = apply_matrix(inverse, root(previous.metric))
    else:
        prototypes = _order_prototypes(rng.choice(z, MAX_ORDERING_STATES), lattice, rng)
    if previous:
        states = centre + apply_matrix(prototypes, inverse)
        units = previous.find_winners(states)
        levels = previous.levels[units]
        if previous.slopes is not None:
            levels += np.matvec(previous.slopes[units], states - previous.prototypes[units])
            slopes = apply_matrix(previous.slopes[units], inverse.T)
    arrays = prototypes, transform, levels.T, slopes.swapaxes(0, 1)
    return Parameters(*(np.array(array, np.float32, order="C") for array in arrays))


def _order_prototypes(z: np.ndarray, lattice: Lattice, rng: np.random.Generator) -> np.ndarray:
    """Return the prototypes of a batch SOM of `z`."""
    codebook, z = Codebook(1, [lattice], [range(z.shape[1])]), z.astype(float)
    initialise_prototypes(codebook, "sample", z, rng)
    for width in np.geomspace(lattice.max_side / 2, NEIGHBOURHOOD_WIDTH, 10):
        codebook.learn_batch(z, [float(width)])
    return codebook.prototypes[0]


def _run_adam(
    parameters: Parameters,
    anchors: np.ndarray,
    samples: Samples,
    lattice: Lattice,
    update_count: int,
    rng: np.random.Generator,
) -> None:
    """Update `parameters` in place, with rates that decay linearly to 0."""
    rates = np.array(LEARNING_RATES)
    if samples.actions.ndim == 2:
        rates[2:] *= CONTINUOUS_RATE_FACTOR
    units = np.arange(lattice.unit_count)
    neighbourhood = lattice.compute_neighbourhood(units, NEIGHBOURHOOD_WIDTH).astype(np.float32)
    moments = [np.zeros((2, *array.shape), np.float32) for array in parameters]
    prototypes, slopes = parameters.prototypes, parameters.slopes
    ranges = samples.features.min(axis=0), samples.features.max(axis=0)
    is_kept = np.ones(slopes.shape[1:], bool)
    for step, beta in enumerate(np.geomspace(*BETA_SCHEDULE, update_count).tolist(), 1):
        batch = samples.select_rows(rng.integers(len(samples.features), size=BATCH_SIZE))
        gradients = compute_gradients(parameters, anchors, batch, beta, neighbourhood)
        factor = (1 - step / update_count) * (1 - 0.99**step) ** 0.5
        for array, gradient, (mean, square), rate in zip(
            parameters, gradients, moments, rates.tolist(), strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            array -= rate * factor * mean / (np.sqrt(square) + 1e-7)
        prototypes.clip(*ranges, out=prototypes)
        if step == int(PRUNING_FRACTION * update_count):
            terms = np.linalg.norm(slopes, axis=0) * np.ptp(ranges, axis=0)[: slopes.shape[2]]
            is_kept = terms > MIN_TERM_RANGE * terms.max(axis=1, keepdims=True, initial=0)
        slopes *= is_kept


def compute_gradients(
    parameters: Parameters,
    anchors: np.ndarray,
    batch: Samples,
    beta: float,
    neighbourhood: np.ndarray,
) -> Parameters:
    """Return the gradients of the mean loss over a batch of standardised states."""
    prototypes, transform, levels, slopes = parameters
    z, is_full = batch.features, transform.ndim == 2
    mapped_states, mapped_prototypes = (
        apply_matrix(z, transform),
        apply_matrix(prototypes, transform),
    )
    scores = mapped_prototypes @ mapped_states.T
    scores -= np.vecdot(mapped_prototypes, mapped_prototypes)[:, None] / 2
    gates = _apply_softmax(scores.copy())

    inputs, anchors = z[:, : slopes.shape[2]], anchors[:, : slopes.shape[2]]
    outputs = (slopes.reshape(levels.size, -1) @ inputs.T).reshape(*levels.shape, len(z))
    outputs += (levels - np.vecdot(slopes, anchors))[..., None]
    losses, errors = _compute_losses(outputs, batch)
    posteriors = _apply_softmax(scores - beta * losses)

    errors *= posteriors / len(z)
    level_gradient = errors.sum(axis=2)
    slope_gradient = (errors.reshape(levels.size, -1) @ inputs).reshape(slopes.shape)
    slope_gradient -= level_gradient[..., None] * anchors
    norms = np.sqrt((slopes**2).sum(axis=0) + 1e-6)
    slope_gradient += L1_WEIGHT * gates.mean(axis=1)[:, None] / norms * slopes

    score_errors = (gates - posteriors) / (beta * len(z))
    state_errors = score_errors.T @ mapped_prototypes
    unit_errors = (
        score_errors @ mapped_states - score_errors.sum(axis=1)[:, None] * mapped_prototypes
    )
    transform_gradient = (
        z.T @ state_errors + prototypes.T @ unit_errors
        if is_full
        else (z * state_errors).sum(axis=0) + (prototypes * unit_errors).sum(axis=0)
    )
    pulls = neighbourhood @ gates * (KOHONEN_WEIGHT / len(z))
    prototype_gradient = apply_matrix(unit_errors, transform.T)
    prototype_gradient += pulls.sum(axis=1)[:, None] * prototypes - pulls @ z
    return Parameters(prototype_gradient, transform_gradient, level_gradient, slope_gradient)


def _compute_losses(outputs: np.ndarray, batch: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Return each unit's loss (units, states), and its gradient in `outputs`, which it reuses."""
    if batch.actions.ndim == 1:  # cross-entropy
        if batch.masks is not None:
            outputs += (~batch.masks.T * MASKED_LOGIT)[:, None]
        labelled = batch.actions, slice(None), np.arange(len(batch.actions))
        probabilities = _apply_softmax(outputs)
        losses = -np.log(probabilities[labelled].T)
        probabilities[labelled] -= 1
        return losses, probabilities
    targets = batch.actions.T[:, None]
    # An output beyond a bound is clipped, so it is correct if the target is at that bound.
    low, high = np.where(targets <= -1, -1, -np.inf), np.where(targets >= 1, 1, np.inf)
    errors = (
        outputs.clip(low.astype(np.float32), high.astype(np.float32)) - targets
    ) / ACTION_SCALE
    roots = np.sqrt(1 + errors**2)
    return roots.sum(axis=0), errors / (roots * ACTION_SCALE)


def _apply_softmax(scores: np.ndarray) -> np.ndarray:
    """Normalise over axis 0, in place. The floor avoids subnormal numbers, which are slow."""
    scores -= scores.max(axis=0)
    np.exp(np.maximum(scores, -18, out=scores), out=scores)
    scores /= scores.sum(axis=0)
    return scores
