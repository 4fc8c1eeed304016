import re
import subprocess
import sys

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
from toy_envs import Sampled

from somrl.explainability.rule_table import format_rule_table
from somrl.tabular.mask_classifier import MaskClassifier


def parse_table(text):
    """Return the cells of each unit by heading, and the notes."""
    table, notes = text.split("\n\n")
    header, *lines = table.splitlines()
    starts = [match.start() for match in re.finditer(r"\w+", header)]
    rows = []
    for line in lines:
        cells = [line[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
        rows += [[]] * bool(cells[0].strip())
        rows[-1] = [*rows[-1], cells]
    columns = [
        [" ".join(" ".join(cell).split()) for cell in zip(*row, strict=True)] for row in rows
    ]
    return [dict(zip(header.split(), row, strict=True)) for row in columns], " ".join(notes.split())


def match_printed_rules(policy, rows, states):
    """Return each state's unit, and whether that unit's printed rule agrees with `predict`."""
    encoded = policy.task.encode(states)[0]
    units, masks, matches = encoded.state[:, 0], policy.predict_mask(encoded), np.zeros(len(states))
    for row in rows:
        selected = units == int(row["unit"])
        actions = interpret_rule(row["rule"], states[selected], masks[selected])
        matches[selected] = compute_matches(policy, actions, states[selected])
    return units, matches


@pytest.mark.parametrize(
    ("feature_count", "action_space", "shape", "slopes"),
    [
        (2, Discrete(2), (1, 1), True),
        (2, Discrete(3), (3, 4), True),
        (8, Discrete(4, start=1), (2, 2), True),
        (3, Discrete(5), (2, 3), False),
        (3, Box(0, 5000, (1,)), (1, 2), True),
        (5, Box(-0.01, 0.02, (3,)), (2, 2), True),
        (2, Box(-2, 2, (2,)), (2, 2), False),
    ],
)
def test_printed_rules_match_predict_in_new_states(feature_count, action_space, shape, slopes):
    env = make_sampled_env(feature_count, action_space)
    policy = make_random_policy(env, shape, slopes)
    rows, notes = parse_table(format_rule_table(policy))
    assert len(rows) == np.prod(shape)
    states = sample_states(env, 4_000, 1)
    units = policy.task.encode(states)[0].state[:, 0]
    matches = [
        compute_matches(policy, interpret_rule(row["rule"], states), states)[units == unit]
        for unit, row in enumerate(rows)
    ]
    assert np.concatenate(matches).mean() > 0.985
    assert "rounded" in notes


@pytest.mark.parametrize("has_masks", [False, True])
def test_abridged_table_states_true_agreement_shares_and_prototypes(has_masks):
    policy = make_random_policy(make_sampled_env(12, Discrete(3)), (2, 2))
    states = policy.task.indexer.reservoir.states
    if has_masks:
        masks = np.column_stack([states[:, 1] > 0, np.ones((len(states), 2), bool)])
        policy.mask_classifier = MaskClassifier.fit(states, masks)
    rows, notes = parse_table(format_rule_table(policy, max_features=3))
    units, matches = match_printed_rules(policy, rows, states)
    stated = float(re.search(r"in ([\d.]+)% of 4,000 visited states", notes)[1]) / 100
    assert stated <= matches.mean() < stated + 0.001 < 0.9
    assert "3 of the 12 features" in notes
    assert ("masked" in notes) == has_masks
    for unit, row in enumerate(rows):
        assert float(row["match"][:-1]) / 100 == pytest.approx(
            matches[units == unit].mean(), abs=1e-3
        )
        assert row["visits"] == f"{np.mean(units == unit):.0%}"
        columns, values = np.transpose(re.findall(r"f(\d+) = ([^,]+)", row["prototype"]))
        assert set(re.findall(r"f(\d+)", row["rule"])) == set(columns)
        errors = values.astype(float) - policy.rules.prototypes[unit, columns.astype(int)]
        assert (abs(errors) <= 0.05 * policy.rules.std[columns.astype(int)]).all()


def test_rules_are_in_raw_units_under_normalisation():
    env = gym.wrappers.NormalizeObservation(make_sampled_env(2, Discrete(2)))
    env.obs_rms.mean[:], env.obs_rms.var[:] = (50, -3), (100, 0.01)
    env.observation_space = Box(-2, 2, (2,))
    policy = make_random_policy(env, (1, 1))
    (row,), _ = parse_table(format_rule_table(policy))
    states = sample_states(env, 1_000, 1)
    actions = interpret_rule(row["rule"], states * (10, 0.1) + (50, -3))
    assert compute_matches(policy, actions, states).mean() > 0.985


def test_table_omits_least_visited_units_and_keeps_names():
    policy = make_random_policy(make_sampled_env(2, Discrete(2)), (8, 8))
    policy.rename(["$cost$ [bold] (€/h)", "a{0}"], ["<b>off", r"$\on$"])
    rows, notes = parse_table(text := format_rule_table(policy))
    visits = policy.visits.array[0].sum(axis=1)
    listed = [int(row["unit"]) for row in rows]
    assert visits[listed].min() >= np.delete(visits, listed).max()
    assert f"48 of the units, with {1 - visits[listed].sum() / visits.sum():.0%}" in notes
    assert all(name in text for name in ("$cost$ [bold] = ", " €/h", "a{0}", "<b>off", r"$\on$"))


def test_table_brackets_categories_and_omits_unlikely_ones():
    policy = make_random_policy(Sampled(Discrete(40)), (1, 1), slopes=False).rename(["door"])
    (row,), notes = parse_table(format_rule_table(policy))
    assert row["prototype"].startswith(f"door={policy.rules.prototypes.argmax()} = ")
    assert "up to 1 of the 40 features" in notes
    policy = make_random_policy(Sampled(Discrete(40)), (1, 1)).rename(["door"])
    assert re.search(r"if \[door=\d+\]", format_rule_table(policy))


def test_table_rejects_agent_and_invalid_limit(switch_agent):
    with pytest.raises(ValueError, match="distil_policy"):
        format_rule_table(switch_agent)
    with pytest.raises(ValueError, match="max_features"):
        format_rule_table(switch_agent, max_features=0)


def test_table_does_not_import_matplotlib():
    code = "import sys, somrl.explainability.rule_table; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_explanation_of_distilled_policy_states_no_value():
    env = make_sampled_env(2, Discrete(2))
    policy, state = make_random_policy(env, (1, 2)), sample_states(env, 1, 1)[0]
    assert str(policy.explain(state)).splitlines()[0].endswith(f"action {policy.predict(state)[0]}")
