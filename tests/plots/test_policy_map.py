from collections import defaultdict
from itertools import pairwise, permutations

import gymnasium as gym
import numpy as np
import pytest
from distilled_fixtures import (
    compute_matches,
    interpret_rule,
    make_random_policy,
    make_sampled_env,
    sample_states,
)
from gymnasium.spaces import Box, Discrete
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from somrl import plots
from somrl.plots import drawing
from somrl.plots.lattice_routes import GUTTER, iter_routes
from somrl.plots.policy_map import PolicyMap, make_policy_map_figure
from somrl.plots.unit_cards import BODY_TOP, UnitCards
from somrl.plots.winner_overlay import WinnerOverlay


def get_card_texts(policy, ax):
    """Draw `policy`, and return the (x, y, text) of the texts in each card's body."""
    policy_map = PolicyMap(UnitCards(policy, None))
    policy_map.draw(ax)
    texts = [(*text.get_position(), text.get_text()) for text in ax.texts]
    return [
        [
            (x, y, text)
            for x, y, text in texts
            if 0 < x - left < width and BODY_TOP < -y - top < height
        ]
        for left, top, width, height in policy_map.boxes
    ]


def read_formula(texts, feature_count):
    return " ".join(text for *_, text in texts[2 * feature_count :]).replace("·", "*")


def read_weight_table(texts, feature_count):
    """Return a table of weights as a printed rule, from the positions of its cells."""
    row_names = {y: text for x, y, text in texts if x == min(x for x, *_ in texts)}
    columns = defaultdict(list)
    for x, y, text in texts:
        columns[x].append(f"+ {text}*{row_names[y]}" if y in row_names else text)
    lines = [f"{name} = {' '.join(terms)}" for name, *terms in columns.values() if "action" in name]
    return "the highest score of: " + " ".join(lines).replace("constant", "1")


@pytest.mark.parametrize(
    ("feature_count", "action_space", "read_rule"),
    [(2, Discrete(3), read_formula), (3, Box(-2, 2, (1,)), read_formula),
     (12, Discrete(4), read_weight_table)],
)  # fmt: skip
def test_drawn_rules_match_predict_in_new_states(ax, feature_count, action_space, read_rule):
    env = make_sampled_env(feature_count, action_space)
    policy, states = make_random_policy(env, (2, 3)), sample_states(env, 4_000, 1)
    units = policy.task.encode(states)[0].state[:, 0]
    matches = []
    for unit, texts in enumerate(get_card_texts(policy, ax)):
        actions = interpret_rule(read_rule(texts, feature_count), states[units == unit])
        matches.extend(compute_matches(policy, actions, states[units == unit]))
    assert len(matches) == len(states)
    assert np.mean(matches) > 0.98


@pytest.mark.parametrize(
    ("feature_count", "action_space", "shape", "slopes"),
    [
        (2, Discrete(2), (1, 1), True),
        (2, Discrete(30), (3, 4), False),
        (30, Box(-1, 1, (2,)), (1, 2), True),
    ],
)
def test_texts_are_plain_legible_and_disjoint(feature_count, action_space, shape, slopes):
    env = make_sampled_env(feature_count, action_space)
    names = [rf"WW $\long_{index}$ name (k$/h)" for index in range(feature_count)]
    policy = make_random_policy(env, shape, slopes).rename(names)
    figure = make_policy_map_figure(policy, env)
    FigureCanvasAgg(figure).draw()
    texts = figure.axes[0].texts
    assert min(text.get_fontsize() for text in texts) > 9.9
    assert names[1] in [text.get_text().replace(r"\$", "$") for text in texts]
    boxes = [text.get_window_extent() for text in texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert Bbox.union([figure.bbox, *boxes]).bounds == figure.bbox.bounds


def test_episode_is_drawn_from_unit_to_unit(ax):
    env = make_sampled_env(2, Discrete(2))
    policy = make_random_policy(env, (3, 3))
    units = policy.task.encode(np.array(plots.episode(policy, env, 5)[:-1]))[0].state[:, 0].tolist()
    plots.policy(policy, ax, env=env, seed=5, actions=["off", "on"])
    positions = {text.get_text(): text.get_position() for text in ax.texts}
    boxes = PolicyMap(UnitCards(policy, None, action_names=["off", "on"])).boxes
    offset = positions["Unit 0"][1] + boxes[0].top + 21.5  # an episode adds a margin on top
    centres = np.array([np.mean(box.corners, axis=0) + np.array([0, offset]) for box in boxes])

    def find_unit(point):
        return np.linalg.norm(
            np.clip(abs(centres - point) - np.array(boxes)[:, 2:] / 2, 0, None), axis=1
        ).argmin()

    paths = [arrow._path_original.vertices for arrow in ax.patches]
    moves = {(find_unit(points[0]), find_unit(points[-1])) for points in paths}
    assert moves == {move for move in pairwise(units) if move[0] != move[1]}
    assert find_unit(positions["start"]) == units[0]
    assert find_unit(positions["end"]) == units[-1]
    assert {"off", "on"} <= positions.keys()


def test_routes_cross_no_card():
    boxes = [
        drawing.Box(column * (150 + GUTTER), row * (80 + GUTTER), 150, 80)
        for row, column in np.ndindex(3, 4)
    ]
    interiors = [Bbox.from_bounds(*box).padded(-1) for box in boxes]
    for points in iter_routes(list(permutations(range(12), 2)), boxes, 4):
        assert not any(Path(points).intersects_bbox(box, filled=False) for box in interiors)


def test_robot_cards_show_prototype_readings_and_say_abridged(ax):
    env = gym.make("somrl/Navigation-v0", drive="differential", sensors=12)
    policy = make_random_policy(env, (1, 2))
    plots.policy(policy, ax)
    rays = next(item for item in ax.collections if item.get_label() == "rays").get_segments()
    lengths = np.linalg.norm(np.diff(rays, axis=1), axis=2).reshape(2, 12)
    readings = policy.rules.prototypes[:, :12]
    np.testing.assert_allclose(lengths / lengths.max(), readings / readings.max())
    assert ax.texts[0].get_text() == "The policy, abridged: 2 units"


@pytest.mark.parametrize("shape", [(1, 2), (5, 5)])
def test_winner_overlay_highlights_active_unit(shape):
    env = make_sampled_env(2, Discrete(2))
    policy = make_random_policy(env, shape)
    overlay, prototypes = WinnerOverlay(policy, env), policy.rules.prototypes
    assert (overlay.render(prototypes[0], "") != overlay.render(prototypes[1], "")).any()
    polygon = overlay.highlight(policy.task.encode(prototypes[1])[0])[0]
    (label,) = [text for text in polygon.axes.texts if text.get_text() in ("1", "Unit 1")]
    assert polygon.get_path().contains_point(label.get_position())


def test_policy_rejects_env_for_agent(ax, car_agent):
    with pytest.raises(ValueError, match=r"plots\.path"):
        plots.policy(car_agent, ax, env=gym.make("MountainCar-v0"))
