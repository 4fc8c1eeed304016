"""Distilled policies with random rules, and an interpreter of printed rules."""

import re

import gymnasium as gym
import numpy as np
from toy_envs import Sampled

from somrl.distillation.student import StudentFactory
from somrl.explainability.unit_rules import UnitRules


def make_sampled_env(feature_count, action_space):
    """Return an environment whose features f0, f1, ... differ in scale and offset."""
    widths = 10.0 ** (np.arange(feature_count) % 5 * -1.5 + 1)
    low = np.where(np.arange(feature_count) == 0, 101_325, -widths / 2)
    env = Sampled(gym.spaces.Box(low, low + widths, dtype=float), action_space)
    env.metadata = {"feature_names": [f"f{index}" for index in range(feature_count)]}
    return env


def sample_states(env, count, seed):
    space = gym.spaces.flatten_space(env.observation_space)
    return np.random.default_rng(seed).uniform(space.low, space.high, (count, *space.shape))


def make_random_policy(env, shape, slopes=True):
    """Return a policy with random rules, and a uniform sample of the observation space."""
    factory, rng = StudentFactory(None, env), np.random.default_rng(0)
    states, unit_count = sample_states(env, 4_000, 0), np.prod(shape)
    space, std = gym.spaces.flatten_space(env.observation_space), states.std(axis=0)
    levels = rng.normal(0, 0.4, (unit_count, factory.output_count))
    weights = rng.normal(0, 0.4, (*levels.shape, len(std))) / std if slopes else None
    bounds, prototypes = np.array([space.low, space.high], float), states[:unit_count]
    rules = UnitRules(shape, bounds, states.mean(axis=0), std, prototypes, std**-2, levels, weights)
    policy = factory.build_policy(rules)
    policy.task.indexer.reservoir.add(states)
    np.add.at(policy.visits.array[0, :, 0], policy.task.indexer.encode(states)[:, 0], 1)
    return policy


def interpret_rule(text, states, masks=None):
    """Return the actions of a printed rule over f0, f1, ..., as its reader would compute them."""
    variables = {f"f{index}": column for index, column in enumerate(states.T)}

    def compute(expression):
        return eval(expression, variables) + np.zeros(len(states))

    if match := re.fullmatch(r"action (\d+)", text):
        return np.full(len(states), int(match[1]))
    if match := re.fullmatch(r"action (\d+) if (.+) action (\d+) otherwise", text):
        names, columns = [match[3], match[1]], [compute("0.5"), compute(match[2])]
    else:
        heading, *parts = re.split(r" ?action ?\[?(\d*)\]? = ", text)
        names, columns = parts[::2], list(map(compute, parts[1::2]))
        if heading != "the highest score of:":
            return np.transpose(columns)
    actions = np.array(names, int)
    is_allowed = True if masks is None else masks[:, actions]
    return actions[np.where(is_allowed, np.transpose(columns), -np.inf).argmax(axis=1)]


def compute_matches(policy, actions, states):
    """Return whether each of `actions` is that of `predict`, within 2% of a continuous range."""
    expected, space = policy.predict(states)[0], policy.task.action_space
    if isinstance(space, gym.spaces.Discrete):
        return actions == expected
    errors = abs(actions.clip(space.low, space.high) - expected)
    return (errors <= 0.02 * (space.high - space.low)).all(axis=1)
