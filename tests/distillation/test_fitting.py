import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import log_softmax, logsumexp

from somrl.distillation import fitting
from somrl.distillation.sampling import Samples, resample_by_rarity


@pytest.mark.parametrize("is_discrete", [True, False])
@pytest.mark.parametrize("transform_shape", [(3, 3), (3,)])
def test_compute_gradients_matches_finite_differences(monkeypatch, is_discrete, transform_shape):
    monkeypatch.setattr(fitting, "KOHONEN_WEIGHT", 0)
    monkeypatch.setattr(fitting, "L1_WEIGHT", 0)
    rng, beta = np.random.default_rng(0), 0.5
    shapes = (4, 3), transform_shape, (2, 4), (2, 4, 3)
    parameters = fitting.Parameters(*(0.3 * rng.normal(size=shape) for shape in shapes))
    z, anchors = rng.normal(size=(10, 3)), rng.normal(size=(4, 3))
    actions = rng.integers(2, size=10) if is_discrete else rng.uniform(-0.9, 0.9, (10, 2))

    def compute_loss(values, name):
        changed = parameters._replace(**{name: values.reshape(getattr(parameters, name).shape)})
        transform = changed.transform if len(transform_shape) == 2 else np.diag(changed.transform)
        distances = (((z[:, None] - changed.prototypes) @ transform) ** 2).sum(axis=2)
        outputs = changed.levels.T + np.einsum("ouf,suf->suo", changed.slopes, z[:, None] - anchors)
        if is_discrete:
            losses = -log_softmax(outputs, axis=2)[np.arange(10), :, actions]
        else:
            losses = np.hypot(1, (outputs - actions[:, None]) / fitting.ACTION_SCALE).sum(axis=2)
        return -logsumexp(log_softmax(-distances / 2, axis=1) - beta * losses, axis=1).mean() / beta

    batch = Samples(z, actions, None)
    gradients = fitting.compute_gradients(parameters, anchors, batch, beta, np.eye(4))
    for name, array in parameters._asdict().items():
        expected = approx_fprime(array.ravel(), compute_loss, 1e-7, name)
        assert getattr(gradients, name).ravel() == pytest.approx(expected, abs=1e-4), name


def test_resample_by_rarity_favours_transients():
    rng = np.random.default_rng(0)
    features = np.vstack([rng.normal(0, 0.01, (4_900, 4)), rng.normal(0, 1, (100, 4))])
    resampled = resample_by_rarity(Samples(features, np.arange(5_000) // 4_900, None), rng)
    assert resampled.actions.mean() > 0.3
