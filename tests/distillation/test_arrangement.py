import numpy as np

from somrl.distillation.arrangement import arrange_units
from somrl.explainability.unit_rules import UnitRules


def test_arrange_units_orders_chain_by_transitions():
    prototypes, ones = np.array([[2.0], [0], [3], [1]]), np.ones(1)
    bounds = np.array([[0], [3]])
    rules = UnitRules((1, 4), bounds, ones, ones, prototypes, ones, 10 * prototypes, None)
    arranged = arrange_units(rules, [np.linspace(0, 3, 20)[:, None]])
    assert arranged.prototypes.ravel().tolist() in ([0, 1, 2, 3], [3, 2, 1, 0])
    assert np.array_equal(arranged.levels, 10 * arranged.prototypes)
