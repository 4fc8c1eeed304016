import numpy as np
import pytest
from agent_fixtures import car_agent, switch_agent  # noqa: F401
from matplotlib.figure import Figure


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def points():
    return np.random.default_rng(0).random((400, 3)) * (1, 10, 100)
