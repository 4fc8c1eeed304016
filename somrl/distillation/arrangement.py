"""Arrange a map's units so that an episode is a short path over the lattice."""

import numpy as np

from somrl.explainability.unit_rules import UnitRules
from somrl.som.lattice import Lattice


def arrange_units(rules: UnitRules, episodes: list[np.ndarray]) -> UnitRules:
    """Permute the units, which changes no action.

    Args:
        rules: The map.
        episodes: Each episode's features, of shape (steps, features).
    """
    order = np.arange(len(rules.levels))
    flows = np.zeros((len(order), len(order)))
    for winners in map(rules.find_winners, episodes):
        np.add.at(flows, (winners[:-1], winners[1:]), 1)
    flows = np.sqrt(flows + flows.T) * (order[:, None] != order)  # one busy pair must not dominate
    distances = Lattice(rules.shape).compute_distance(order[:, None], order) ** 2
    while True:  # swap the pair that most reduces sum(flows * distances)
        permuted_flows = flows[np.ix_(order, order)]
        costs = permuted_flows @ distances
        costs -= costs.diagonal()[:, None]
        changes = costs + costs.T + 2 * permuted_flows * distances
        if changes.min() > -1e-6:
            break
        first, second = np.unravel_index(changes.argmin(), changes.shape)
        order[[first, second]] = order[[second, first]]
    slopes = None if rules.slopes is None else rules.slopes[order]
    return rules._replace(
        prototypes=rules.prototypes[order], levels=rules.levels[order], slopes=slopes
    )
