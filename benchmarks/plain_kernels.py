"""The winner search and the online step in plain Numba, as a baseline for `somrl.common.simd`.

They have every advantage: float32 input, fastmath, no scaling, no metric, and one square
Gaussian lattice. LLVM vectorises across units in one layout, and across features in the other.
"""

import numba
import numpy as np

jit_fast = numba.njit(fastmath=True, error_model="numpy")
jit_inline = numba.njit(fastmath=True, error_model="numpy", inline="always")


@jit_inline
def find_argmin(distances):
    """Two passes that vectorise, on the bits of non-negative floats."""
    bits, min_bits, min_index = distances.view(np.int32), np.int32(2**31 - 1), np.int32(2**31 - 1)
    for j in range(len(bits)):
        min_bits = min(min_bits, bits[j])
    for j in range(len(bits)):
        min_index = min(min_index, np.int32(j) if bits[j] == min_bits else np.int32(2**31 - 1))
    return min_index


@jit_inline
def find_winner_across_units(weights, x, distances):
    """Four features per pass, so that the sums are seldom stored."""
    features, units = weights.shape
    for j in range(units):
        distances[j] = 0
    for block in range(features // 4):
        f = 4 * block
        a, b, c, d = x[f], x[f + 1], x[f + 2], x[f + 3]
        for j in range(units):
            p, q = a - weights[f, j], b - weights[f + 1, j]
            r, s = c - weights[f + 2, j], d - weights[f + 3, j]
            distances[j] += p * p + q * q + r * r + s * s
    for f in range(features - features % 4, features):
        a = x[f]
        for j in range(units):
            difference = a - weights[f, j]
            distances[j] += difference * difference
    return find_argmin(distances)


@jit_inline
def find_winner_across_features(weights, x, distances):
    for j in range(len(weights)):
        total = np.float32(0)
        for f in range(len(x)):
            difference = x[f] - weights[j, f]
            total += difference * difference
        distances[j] = total
    return find_argmin(distances)


@jit_inline
def update_across_units(weights, x, unit_rates):
    for f in range(len(x)):
        value = x[f]
        for j in range(len(unit_rates)):
            weights[f, j] += unit_rates[j] * (value - weights[f, j])


@jit_inline
def update_across_features(weights, x, unit_rates):
    for j in range(len(unit_rates)):
        unit_rate = unit_rates[j]
        for f in range(len(x)):
            weights[j, f] += unit_rate * (x[f] - weights[j, f])


def make_kernels(find_winner, update_weights):
    @jit_fast
    def find_winners(weights, samples):
        distances = np.empty(weights[0].size // samples.shape[1], np.float32)
        winners = np.empty((len(samples), len(weights)), np.int64)
        for row in range(len(samples)):
            for m in range(len(weights)):
                winners[row, m] = find_winner(weights[m], samples[row], distances)
        return winners

    @jit_fast
    def learn_online(weights, samples, side, rates, widths):
        distances, unit_rates = np.empty(side * side, np.float32), np.empty(side * side, np.float32)
        gaussian = np.empty(2 * side, np.float32)  # separable by row and column
        for t in range(len(samples)):
            for offset in range(side):
                gaussian[side + offset] = gaussian[side - offset] = np.exp(
                    -0.5 * (offset / widths[t]) ** 2
                )
            for m in range(len(weights)):
                top, left = divmod(find_winner(weights[m], samples[t], distances), side)
                column_gaussian = gaussian[side - left :]
                for row in range(side):
                    rate, row_rates = (
                        np.float32(rates[t]) * gaussian[side + row - top],
                        unit_rates[row * side :],
                    )
                    for column in range(side):
                        row_rates[column] = rate * column_gaussian[column]
                update_weights(weights[m], samples[t], unit_rates)

    return find_winners, learn_online


LAYOUTS = {
    "across units": (*make_kernels(find_winner_across_units, update_across_units), (0, 2, 1)),
    "across features": (
        *make_kernels(find_winner_across_features, update_across_features),
        (0, 1, 2),
    ),
}
