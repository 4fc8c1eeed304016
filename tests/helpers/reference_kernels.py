"""Slow, straightforward reference implementations of the SOM kernels."""

import itertools

import numpy as np


def compute_lattice_distances(shape, hexagonal=False, wrap=False):
    row_count, column_count = (1, *shape)[-2:]
    row_height = np.sqrt(0.75) if hexagonal else 1
    points = np.array(
        [
            (column + (row % 2 / 2 if hexagonal else 0), row * row_height)
            for row in range(row_count)
            for column in range(column_count)
        ]
    )
    periods = itertools.product((-1, 0, 1), repeat=2) if wrap else [(0, 0)]
    shifts = [np.array([i * column_count, j * row_count * row_height]) for i, j in periods]
    distances = [np.linalg.norm(points[:, None] - points + shift, axis=2) for shift in shifts]
    return np.min(distances, axis=0)


def compute_neighbourhood(distances, width, function="gaussian"):
    if function == "top-hat" or width == 0:
        return (distances <= width + 1e-9).astype(float)
    return np.exp(-(distances**2) / (2 * width**2))


def find_winner(weights, x):
    x = weights.mean(axis=0) if np.isnan(x).all() else x
    return np.argmin(np.nansum((weights - x) ** 2, axis=1))


def learn_online(weights, samples, distances, rates, widths, function="gaussian"):
    weights = weights.copy()
    for x, rate, width in zip(samples, rates, widths, strict=True):
        neighbourhood = compute_neighbourhood(distances[find_winner(weights, x)], width, function)
        weights += rate * neighbourhood[:, None] * np.nan_to_num(x - weights)
    return weights


def learn_batch(weights, samples, distances, width, function="gaussian"):
    winners = [find_winner(weights, x) for x in samples]
    neighbourhoods = compute_neighbourhood(distances[winners], width, function)
    sums, counts = neighbourhoods.T @ np.nan_to_num(samples), neighbourhoods.T @ ~np.isnan(samples)
    return np.divide(sums, counts, weights.copy(), where=counts > 0)


def compute_level_neighbourhoods(levels, parts, distances, x, width):
    """Return, for each level of a hierarchy, the (nets, units) neighbourhood of the winner of x."""
    net, parent_neighbourhood, result = 0, np.ones(1), []
    for weights, part, lattice in zip(levels, parts, distances, strict=True):
        unit = find_winner(weights[net], x[part])
        result.append(np.outer(parent_neighbourhood, compute_neighbourhood(lattice[unit], width)))
        net, parent_neighbourhood = net * len(lattice) + unit, result[-1].ravel()
    return result
