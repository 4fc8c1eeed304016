from typing import Annotated

import pytest

import somrl
from somrl.common.settings import Configurable, Tunable
from somrl.experiments.runs.config import RunConfig
from somrl.experiments.tuning import successive_halving
from somrl.experiments.tuning.successive_halving import Candidate


def test_promotion_keeps_best_third_and_ranks_by_rung_first():
    candidates = [Candidate({}, {"n": n}, [float(n)]) for n in range(9)]
    assert successive_halving.select_promoted(candidates, 1) == [
        candidates[8],
        candidates[7],
        candidates[6],
    ]
    for n, second in (8, -20.0), (7, 1.0), (6, 3.0):
        candidates[n].returns.append(second)
    assert successive_halving.select_promoted(candidates, 1) == []
    assert successive_halving.select_promoted(candidates, 2) == [candidates[6], candidates[7]]
    candidates[7].error = "lost"
    assert [
        candidate.settings["n"] for candidate in successive_halving.rank_candidates(candidates)
    ] == [6, 8, 5, 4, 3, 2, 1, 0, 7]


def test_blend_is_weighted_geometric_mean_of_best():
    candidates = [Candidate({"x": x}, {}, [-abs(x - 3.9)]) for x in (4, 2, 1, 0.5, 0.25)]
    # The weights are ln 2.5 and ln 1.25, so the factor is 2 ** 1.804.
    assert successive_halving.blend_best_candidates(
        candidates, {"x": (Tunable(0.25, 4), 1000)}
    ) == {"x": 3492}


@pytest.mark.parametrize(
    ("tunable", "default", "factor", "expected"),
    [
        (Tunable(0.1, 3, horizon=True), 0.99, 2, 0.995),
        (Tunable(0.1, 3, horizon=True), 0.5, 0.1, 0),
        (Tunable(0.1, 4, most=1), (0.3, 0.01), 4, (1, 0.04)),
        (Tunable(0.1, 2), ((8, 8), 3), 0.1, ((1, 1), 1)),
    ],
)
def test_tunable_scales_default(tunable, default, factor, expected):
    assert tunable.scale_value(default, factor) == expected


def test_tunable_applies_to_custom_setting():
    class Custom(Configurable):
        rate: Annotated[float, somrl.Tunable(0.5, 2)] = 0.1
        other: float = 1.0

    assert Custom().get_tunables() == {"rate": (Tunable(0.5, 2), 0.1)}
    with pytest.raises(ValueError, match="low <= 1 <= high"):
        Tunable(2, 3)


@pytest.mark.parametrize("agent", somrl.agents.AGENTS)
def test_search_space_bounds_are_valid_settings(agent):
    config = RunConfig(env="Pendulum-v1", agent=agent, quantiser_settings={"maps": 2})
    space = successive_halving.get_search_space(config.make_agent())
    assert {"gamma", "shape"} <= space.keys()
    for end in "low", "high":
        ends = {
            name: tunable.scale_value(default, getattr(tunable, end))
            for name, (tunable, default) in space.items()
        }
        assert config.with_settings(ends).make_agent().gamma == ends["gamma"]
