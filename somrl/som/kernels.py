"""Compiled inner loops of the maps. They call each other, so they share a file (see `jit`).

A level's weights are float32 with shape (maps, nets, features, units), in scaled units, so that
consecutive units fill the lanes of a SIMD register. A flat map has one net; a sub-level has one
per parent unit. Each net is padded to a multiple of `LANE_COUNT` with units at `PADDING_VALUE`,
which never win or move.

The indices follow the equations: m is a map, j a unit, f a feature, k a sample and t a time step.
N is the neighbourhood function.
"""

from functools import partial

import numba
import numpy as np

from somrl.common.jit import jit, jit_inline, jit_internal
from somrl.common.simd import LANE_COUNT, argmin, is_all_zero, load, multiply_add, store, zeros

MAX_SCALED_VALUE = 1e15  # larger values would overflow float32 when squared
PADDING_VALUE = 1e30  # finite, so that an update with N = 0 leaves it unchanged
ONLINE_CUTOFF = 1e-12  # a smaller N has no effect in float32, and denormals are slow
BATCH_CUTOFF = 1e-150  # the batch rule divides by the sum of N, so tiny values matter
MIN_STEP_SIZE, MAX_STEP_SIZE = 4e-3, 0.5  # of the magnified rule, which skips smaller steps

TILE, WIDE_TILE = 4 * LANE_COUNT, 8 * LANE_COUNT  # independent sums hide the latency of addition
SAMPLE_BLOCK = 32  # samples compared with one tile while its weights are in the L1 cache
FEATURE_BLOCK = 64  # features per pass, so that a tile's weights fit in that cache
LARGE_NET_SIZE = 1000  # in a net with fewer weights, updating all is faster than skipping some
END = 2**32 - 1  # list terminator: LLVM would unroll a counted loop, which is slow for few features
ZERO, ONE = np.uint64(0), np.uint64(1)  # unsigned indices skip the check for negative indices

type LatticeTables = tuple[np.ndarray, np.ndarray, np.ndarray, int, bool]
"""A lattice as the kernels use it: (squares, rings, keys, row_length, gaussian).

The squared distance from unit a to unit b is `squares.flat[rings[keys[0, a] + keys[1, b]]]`.
`squares` has dy^2 + dx^2 for each distinct (dy, dx), ascending from 0 on both axes. `keys[1]` is
consecutive within each lattice row of `row_length` units. `gaussian` is false for a top-hat.

Kernels unpack it once. Passing a named tuple on to their helpers made an online step 15% slower.
"""


@jit_inline
def _scale_value(samples: np.ndarray, row: int, column: int, scaling: np.ndarray) -> float:
    """Centre and scale in double precision, before any cast. NaN stays NaN."""
    value = (samples[row, column] - scaling[0, column]) * scaling[1, column]
    return min(max(value, -MAX_SCALED_VALUE), MAX_SCALED_VALUE)


@jit_internal
def _load_sample(
    x: np.ndarray, k: int, samples: np.ndarray, row: int, columns: np.ndarray, scaling: np.ndarray
) -> bool:
    """Write the scaled sample to x[k], and return whether it is finite."""
    finite = True
    for f in range(len(columns)):
        x[k, f] = _scale_value(samples, row, columns[f], scaling)
        finite &= abs(samples[row, columns[f]]) < np.inf
    return finite


@jit_inline
def _add_distances(search: tuple, j: int, lane_count: int, binary: bool) -> None:
    """Add one feature block to d_kj = sum_f metric_f (x_kf - w_jf)^2, for the units from j on."""
    distances, x, weights, metric, searched, path, start, count, m, block = search
    for k in range(count):
        total = load(distances, (k, j), lane_count) if block else zeros(lane_count)
        net, i = path[np.uint64(start + k), m], ZERO
        while True:
            f = searched[m, block, i]
            if f == END:
                break
            delta = x[k, f] - load(weights, (m, net, f, j), lane_count)
            total = multiply_add(delta if binary else metric[m, f] * delta, delta, total)
            i += ONE
        store(distances, (k, j), total)


@jit_internal
def _search_net(
    workspace: tuple, path: np.ndarray, start: int, count: int, m: int, unit_count: int
) -> None:
    """Replace the net index path[start + k, m] by its first unit that is nearest to x[k]."""
    distances, x, weights, metric, searched, binary = workspace
    # The last tile may overlap the previous one, unless it would add to the same sums twice.
    overlap = searched.shape[1] == 1 and weights.shape[3] >= TILE
    for block in range(searched.shape[1]):
        search = distances, x, weights, metric, searched, path, start, count, np.uint64(m), block
        j, padded_count = 0, weights.shape[3]
        while j < padded_count:
            if padded_count - j >= WIDE_TILE:
                _add_distances(search, j, WIDE_TILE, binary)
                j += WIDE_TILE
            elif padded_count - j >= TILE or (overlap and padded_count - j > TILE // 2):
                _add_distances(search, min(j, padded_count - TILE), TILE, False)
                j += TILE
            else:
                _add_distances(search, j, LANE_COUNT, False)
                j += LANE_COUNT
    for k in range(count):
        # Padding can win only against corrupt weights, and must not become an index even then.
        winner = min(argmin(distances, (k, 0)), unit_count - 1)
        path[start + k, m] = path[start + k, m] * unit_count + winner


@partial(jit, forceinline=True)
def _make_workspace(weights: np.ndarray, metric: np.ndarray, sample_count: int) -> tuple:
    """Return the buffers and inputs of `_search_net`.

    `searched[m, block]` lists the features with a positive metric, followed by `END`. `binary` is
    true if the metric is all 0 and 1, in which case the search need not multiply by it.
    """
    map_count, _, feature_count, padded_count = weights.shape
    block_count = (feature_count + FEATURE_BLOCK - 1) // FEATURE_BLOCK
    searched = np.empty((map_count, block_count, min(feature_count, FEATURE_BLOCK) + 1), np.uint32)
    for block in range(block_count):
        for m in range(map_count):
            count = ZERO
            for i in range(min(feature_count - block * FEATURE_BLOCK, FEATURE_BLOCK)):
                feature = np.uint64(block * FEATURE_BLOCK + i)
                searched[m, block, count] = feature
                count += np.uint64(metric[m, feature] > 0)
            searched[m, block, count] = END
    binary = padded_count > 2 * WIDE_TILE  # on a small map, the check costs more than it saves
    for m in range(map_count if binary else 0):
        for f in range(feature_count):
            binary &= (metric[m, f] == 0) | (metric[m, f] == 1)
    distances = np.empty((sample_count, padded_count), np.float32)
    x = np.empty((sample_count, feature_count), np.float32)
    return distances, x, weights, metric, searched, binary


@jit_internal
def _exclude_missing(workspace: tuple, m: int, net: int, unit_count: int) -> None:
    """Restrict the search of map m to the features that are not NaN in x[0].

    If all searched features are NaN, x[0] is overwritten with the mean of the net's weights.
    """
    _, x, weights, metric, searched, _ = workspace
    feature_count, all_missing = weights.shape[2], True
    for f in range(feature_count):
        all_missing &= np.isnan(x[0, f]) | (metric[m, f] == 0)
    for f in range(feature_count if all_missing else 0):
        total = 0.0
        for j in range(unit_count):
            total += weights[m, net, f, j]
        x[0, f] = total / unit_count
    for block in range(searched.shape[1]):
        count = ZERO
        for f in range(block * FEATURE_BLOCK, min(feature_count, (block + 1) * FEATURE_BLOCK)):
            searched[m, block, count] = f
            count += np.uint64((metric[m, f] > 0) & (not np.isnan(x[0, f])))
        searched[m, block, count] = END


@jit_inline
def _evaluate_neighbourhood(square: float, width: float, gaussian: bool, cutoff: float) -> float:
    """Return N at a squared distance r^2 > 0: exp(-r^2 / 2 width^2), or r <= width."""
    ratio = square / (width * width)
    if gaussian:
        return np.exp(-0.5 * ratio) if -0.5 * ratio >= np.log(cutoff) else 0.0
    return 1.0 * (ratio <= 1 + 1e-12)


@jit_internal
def _tabulate_neighbourhood(
    table: np.ndarray,
    profile: np.ndarray,
    squares: np.ndarray,
    rings: np.ndarray,
    gaussian: bool,
    width: float,
    cutoff: float,
) -> None:
    """Write N at each lattice offset to `table`, using `profile` as a buffer.

    As r^2 = dy^2 + dx^2, only the first row and column of `squares` need an exponential.
    """
    row_count, column_count = squares.shape
    profile[0] = 1
    for column in range(1, column_count):
        profile[column] = _evaluate_neighbourhood(squares[0, column], width, gaussian, cutoff)
    for row in range(1, row_count):
        row_factor = _evaluate_neighbourhood(squares[row, 0], width, gaussian, cutoff)
        for column in range(column_count):
            if gaussian:
                value = row_factor * profile[column]
            else:
                value = _evaluate_neighbourhood(squares[row, column], width, False, cutoff)
            profile[np.uint64(row * column_count + column)] = value if value >= cutoff else 0
    for offset in range(len(rings)):
        table[offset] = profile[rings[offset]]


@jit_internal
def _gather_neighbourhood(
    out: np.ndarray, table: np.ndarray, keys: np.ndarray, row_length: int, winner: int
) -> None:
    """Write N(j, winner) for every unit j, then zeros. Both arrays need LANE_COUNT of padding."""
    unit_count, origin, start = keys.shape[1], keys[0, winner], 0
    while start < unit_count:
        j = 0
        while j < row_length:
            store(out, (start + j,), load(table, (origin + keys[1, start] + j,), LANE_COUNT))
            j += LANE_COUNT
        start += row_length
    store(out, (unit_count,), load(table, (len(table) - LANE_COUNT,), LANE_COUNT))


@jit_internal
def _update_weights(
    workspace: tuple,
    m: int,
    net: int,
    rate: np.float32,
    neighbourhood: np.ndarray,
    has_missing: bool | None,
) -> None:
    """Apply w_j += rate N_j (x - w_j) to the features that are not NaN in x."""
    _, x, weights, _, _, _ = workspace
    feature_count, low, high = weights.shape[2], 0, weights.shape[3]
    if feature_count * high > LARGE_NET_SIZE:  # N = 1 at the winner, which ends both scans
        while is_all_zero(load(neighbourhood, (low,), LANE_COUNT)):
            low += LANE_COUNT
        while is_all_zero(load(neighbourhood, (high - LANE_COUNT,), LANE_COUNT)):
            high -= LANE_COUNT
    for f in range(feature_count):
        j, value = low, x[0, f]
        if has_missing is not None and np.isnan(value):
            continue
        while j < high:
            w, n = load(weights, (m, net, f, j), LANE_COUNT), load(neighbourhood, (j,), LANE_COUNT)
            store(weights, (m, net, f, j), w + rate * n * (value - w))
            j += LANE_COUNT


@jit
def compute_neighbourhoods(
    winners: np.ndarray, widths: np.ndarray, tables: LatticeTables
) -> np.ndarray:
    """Return N(j, winners[i]) at widths[i], with shape (winners, units)."""
    squares, rings, keys, row_length, gaussian = tables
    result, row = np.empty((len(winners), keys.shape[1])), np.empty(keys.shape[1] + LANE_COUNT)
    table, profile = np.zeros(len(rings) + LANE_COUNT), np.empty(squares.size)
    for i in range(len(winners)):
        if i == 0 or widths[i] != widths[i - 1]:
            _tabulate_neighbourhood(
                table, profile, squares, rings, gaussian, widths[i], BATCH_CUTOFF
            )
        _gather_neighbourhood(row, table, keys, row_length, winners[i])
        for j in range(keys.shape[1]):
            result[i, j] = row[j]
    return result


@jit
def search_level(
    samples: np.ndarray,
    scaling: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    metric: np.ndarray,
    unit_count: int,
    path: np.ndarray,
) -> bool:
    """Replace each net index path[sample, map] by the index of the winner in that net.

    Returns:
        Whether all samples are finite. A separate check costs more than the search for one sample.
    """
    workspace = _make_workspace(weights, metric, min(len(samples), SAMPLE_BLOCK))
    x, finite = workspace[1], True
    for start in range(0, len(samples), SAMPLE_BLOCK):
        count = min(len(samples) - start, SAMPLE_BLOCK)
        for k in range(count):
            finite &= _load_sample(x, k, samples, start + k, columns, scaling)
        for m in range(len(weights)):
            _search_net(workspace, path, start, count, m, unit_count)
    return finite


@jit
def search_two_nearest(
    samples: np.ndarray,
    scaling: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    metric: np.ndarray,
    unit_count: int,
    nearest: np.ndarray,
) -> None:
    """Like `search_level` on the first map, but one sample at a time, so that NaN can be skipped.

    `nearest[sample]` becomes the winner and the second nearest unit of the same net.
    """
    workspace = _make_workspace(weights, metric, numba.intp(1))
    distances, x, m = workspace[0], workspace[1], numba.intp(0)
    for row in range(len(samples)):
        net = nearest[row, 0]
        _load_sample(x, numba.intp(0), samples, row, columns, scaling)
        _exclude_missing(workspace, m, net, unit_count)
        _search_net(workspace, nearest, row, len(x), m, unit_count)
        distances[0, nearest[row, 0] - net * unit_count] = np.inf
        nearest[row, 1] = net * unit_count + argmin(distances, (0, 0))


@jit
def train_level_online(
    samples: np.ndarray,
    scaling: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    metric: np.ndarray,
    path: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
    net_rates: np.ndarray,
    child_rates: np.ndarray,
    widths: np.ndarray,
    start: int,
    tables: LatticeTables,
    has_missing: bool | None,
) -> None:
    """Apply w_j += rate(t) N_t(j, winner) (x - w_j) to one level of every map.

    Args:
        samples: Shape (samples, features).
        scaling: The centre and the gain of each feature, with shape (2, features).
        columns: The features of this level.
        weights: The level's padded weights, updated in place.
        metric: Shape (maps, columns).
        path: Shape (steps, maps), updated as in `search_level`.
        order: Map m learns from `samples[order[t, m]]` at step t.
        rates: The learning rate of the top level at each step.
        net_rates: The rate of each net, with shape (steps, maps, nets), which includes the
            neighbourhoods of the levels above. Empty for the top level.
        child_rates: Receives the `net_rates` of the next level. Empty for the lowest level.
        widths: The neighbourhood width at each step.
        start: The index of step 0 in `rates` and `widths`.
        tables: The level's lattice.
        has_missing: True or None. For None, Numba compiles a version that ignores NaN handling.
    """
    squares, rings, keys, row_length, gaussian = tables
    (map_count, net_count, _, padded_count), unit_count = weights.shape, keys.shape[1]
    neighbourhood = np.zeros(padded_count + LANE_COUNT, np.float32)
    table = np.zeros(len(rings) + LANE_COUNT, np.float32)
    # With a literal argument, Numba would compile the helpers again for that value.
    workspace = _make_workspace(weights, metric, numba.intp(1))
    x, profile = workspace[1], np.empty(squares.size)
    for t in range(len(order)):
        width = widths[start + t]
        _tabulate_neighbourhood(table, profile, squares, rings, gaussian, width, ONLINE_CUTOFF)
        for m in range(map_count):
            _load_sample(x, numba.intp(0), samples, order[t, m], columns, scaling)
            if has_missing is not None:
                _exclude_missing(workspace, m, path[t, m], unit_count)
            first_unit = path[t, m] * unit_count
            _search_net(workspace, path, t, len(x), m, unit_count)
            if has_missing is not None:  # do not learn values that `_exclude_missing` substituted
                _load_sample(x, numba.intp(0), samples, order[t, m], columns, scaling)
            _gather_neighbourhood(neighbourhood, table, keys, row_length, path[t, m] - first_unit)
            for net in range(net_count):
                rate = net_rates[t, m, net] if len(net_rates) else np.float32(rates[start + t])
                for j in range(unit_count if len(child_rates) else 0):
                    child_rates[t, m, np.uint64(net * unit_count + j)] = rate * neighbourhood[j]
                if rate >= ONLINE_CUTOFF:
                    _update_weights(workspace, m, net, rate, neighbourhood, has_missing)


@jit
def train_level_magnified(
    samples: np.ndarray,
    scaling: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    metric: np.ndarray,
    path: np.ndarray,
    rate: float,
    width: float,
    mean_errors: np.ndarray,
    averaging_rate: float,
    tables: LatticeTables,
) -> None:
    """Apply the rule of `Codebook.learn_magnified` to the winning nets of one level."""
    squares, rings, keys, row_length, gaussian = tables
    unit_count = keys.shape[1]
    neighbourhood = np.zeros(weights.shape[3] + LANE_COUNT, np.float32)
    table, profile = np.zeros(len(rings) + LANE_COUNT, np.float32), np.empty(squares.size)
    _tabulate_neighbourhood(table, profile, squares, rings, gaussian, width, ONLINE_CUTOFF)
    workspace = _make_workspace(weights, metric, numba.intp(1))
    distances, x = workspace[0], workspace[1]
    for t in range(len(samples)):
        _load_sample(x, numba.intp(0), samples, t, columns, scaling)
        for m in range(len(weights)):
            net = path[t, m]
            _search_net(workspace, path, t, len(x), m, unit_count)
            winner = path[t, m] - net * unit_count
            error = min(distances[0, winner], MAX_SCALED_VALUE)
            mean_errors[m] += averaging_rate * (error - mean_errors[m])
            step_size = min(rate * (error / (mean_errors[m] + 1e-30)) ** 3, MAX_STEP_SIZE)
            if step_size >= MIN_STEP_SIZE:
                _gather_neighbourhood(neighbourhood, table, keys, row_length, winner)
                _update_weights(workspace, m, net, np.float32(step_size), neighbourhood, None)


@jit
def add_to_winners(
    samples: np.ndarray,
    scaling: np.ndarray,
    winners: np.ndarray,
    sample_weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add weight * (scaled sample, 1) to sums[map, winner], for each sample and map."""
    feature_count = samples.shape[1]
    x = np.empty(feature_count)
    for row in range(len(samples)):
        for f in range(feature_count):
            x[f] = _scale_value(samples, row, f, scaling)
        for m in range(winners.shape[1]):
            winner, weight = np.uint64(winners[row, m]), sample_weights[row, m]
            for f in range(feature_count):
                sums[m, winner, f] += weight * x[f]
            sums[m, winner, feature_count] += weight


@jit
def add_observed_to_winners(
    samples: np.ndarray,
    scaling: np.ndarray,
    winners: np.ndarray,
    sample_weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Like `add_to_winners` on the first map, but skip NaN and keep a count for each feature."""
    feature_count = samples.shape[1]
    for row in range(len(samples)):
        winner, weight = winners[row], sample_weights[row, 0]
        for f in range(feature_count):
            if not np.isnan(samples[row, f]):
                sums[0, winner, f] += weight * _scale_value(samples, row, f, scaling)
                sums[0, winner, feature_count + f] += weight


@jit
def add_smoothed(neighbourhoods: np.ndarray, sums: np.ndarray, start: int, out: np.ndarray) -> None:
    """Apply out[net, start + j] += sum_i neighbourhoods[j, i] sums[net, i].

    This matrix product avoids BLAS, whose rounding depends on the number of threads.
    """
    for net in range(len(sums)):
        for j in range(len(neighbourhoods)):
            unit = np.uint64(start + j)
            for i in range(sums.shape[1]):
                weight = neighbourhoods[j, i]
                if weight > 0:
                    for f in range(sums.shape[2]):
                        out[net, unit, f] += weight * sums[net, i, f]
