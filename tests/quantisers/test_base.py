import numpy as np
import pytest
from gymnasium.spaces import Box

from somrl.common.flattening import Layout
from somrl.quantisers import QUANTISERS

PLANE = Layout(Box(-np.inf, np.inf, (2,)))
STATES = np.random.default_rng(0).random((3000, 2))


@pytest.mark.parametrize("quantiser_class", QUANTISERS.values())
def test_carry_preserves_function_of_state(quantiser_class):
    # A map that ignores a feature cannot represent a function of it.
    is_ensemble = "keep" in quantiser_class.get_setting_types()
    settings = {"keep": 1, "maps": 16, "shape": (10, 10)} if is_ensemble else {}
    quantiser = quantiser_class(PLANE, seed=0, **settings)
    quantiser.begin_generation(STATES * 1.3)
    table = quantiser.locate(STATES).sum(axis=2)  # x + y
    quantiser.begin_generation(STATES)
    assert quantiser.generation == 2
    carried = quantiser.carry(table)
    estimates = carried[np.arange(quantiser.maps), quantiser.encode(STATES)].mean(axis=1)
    assert np.abs(estimates - STATES.sum(axis=1)).mean() < 0.04
    np.testing.assert_array_equal(quantiser.carry(table.ravel()), carried.ravel())
    with pytest.raises(ValueError, match=r"table has shape \(3, 2\), expected"):
        quantiser.carry(np.zeros((3, 2)))


@pytest.mark.parametrize("quantiser_class", QUANTISERS.values())
def test_begin_generation_rolls_back_after_interrupt(quantiser_class, monkeypatch):
    quantiser, reference = (quantiser_class(PLANE, seed=0) for _ in range(2))
    quantiser.begin_generation(STATES)
    reference.begin_generation(STATES)
    correlated_states = 5 + STATES @ [[1, 1], [0.02, -0.02]]  # these add a mixing matrix
    fit = quantiser_class.fit

    def fit_and_interrupt(self, states):
        fit(self, states)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(quantiser_class, "fit", fit_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            quantiser.begin_generation(correlated_states)
    np.testing.assert_equal(quantiser.get_state(), reference.get_state())
    quantiser.begin_generation(correlated_states)
    reference.begin_generation(correlated_states)
    np.testing.assert_equal(quantiser.get_state(), reference.get_state())
