"""The actions of `predict` and the exports in masked states, with and without a mask."""

import gymnasium as gym
import numpy as np
import pytest
from export_runners import run_exports
from gymnasium import spaces

import somrl
from somrl.common.serialisation import write_archive
from somrl.tabular import masks as masks_module

RULES = {
    "threshold": lambda x: [True, x[0] < 0.5, x[1] > -0.3],
    "oblique": lambda x: [True, x[0] < x[1], x.sum() < 0.4],
    "disc": lambda x: [True, True, x[0] ** 2 + x[2] ** 2 > 0.5],
    "rare": lambda x: [True, True, x[3] < 0.99],
}


class MaskedBandit(gym.Env):
    """The reward is the action, so the best action is the last that `rule` allows."""

    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.Discrete(3)

    def __init__(self, rule):
        self.rule, self.observations, self.masks = rule, [], []

    def sample_observation(self):
        return np.float32(self.np_random.uniform(-1, 1, 4))

    def observe(self):
        self.observations.append(observation := self.sample_observation())
        self.masks.append(mask := np.array(self.rule(observation), bool))
        return observation, {"action_mask": np.int8(mask)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        observation, info = self.observe()
        return observation, float(action), False, len(self.masks) % 50 == 0, info


class DiscreteMaskedBandit(MaskedBandit):
    observation_space = spaces.Discrete(12)

    def sample_observation(self):
        return self.np_random.integers(12)


def train_with_masks(env, **settings):
    agent = somrl.train(env, 2_000, seed=0, **settings)
    return agent, np.array(env.unwrapped.observations), np.array(env.unwrapped.masks)


def compute_violation_rate(actions, masks):
    is_allowed = masks[np.arange(len(masks)), actions.astype(int)]
    return (~is_allowed).sum() / (~masks).any(axis=1).sum()


@pytest.mark.parametrize(
    ("rule", "name"),
    [("threshold", "q-learning"), ("oblique", "replay-q"), ("disc", "sarsa"), ("rare", "double-q")],
)
def test_masked_actions_are_avoided_without_a_mask(rule, name, tmp_path):
    agent, observations, masks = train_with_masks(
        MaskedBandit(RULES[rule]), agent=name, maps=4, gamma=0
    )
    actions = agent.predict(observations, deterministic=True)[0]
    assert compute_violation_rate(actions, masks) < 0.01
    assert compute_violation_rate(agent.predict(observations)[0], masks) < 0.01
    assert (agent.predict_mask(agent.task.encode(observations)[0]) == masks).all()
    for exported_actions in run_exports(agent, tmp_path, observations).values():
        assert (exported_actions == actions).mean() >= 0.999


@pytest.mark.parametrize("rule", ["threshold", "oblique", "disc"])
def test_mask_generalises_beyond_the_sample(rule, monkeypatch):
    monkeypatch.setattr(masks_module, "MAX_SAMPLE_STATES", 1_500)
    agent, *_ = train_with_masks(MaskedBandit(RULES[rule]), maps=2)
    observations = np.random.default_rng(1).uniform(-1, 1, (2_000, 4))
    expected = np.array(list(map(RULES[rule], observations)))
    assert (agent.predict_mask(agent.task.encode(observations)[0]) != expected).mean() < 0.005


@pytest.mark.parametrize("is_discrete", [False, True])
def test_given_mask_replaces_the_predicted_one(is_discrete, tmp_path):
    if is_discrete:
        agent, observations, masks = train_with_masks(
            DiscreteMaskedBandit(lambda x: [1, x % 2, x > 5])
        )
    else:
        agent, observations, masks = train_with_masks(MaskedBandit(RULES["threshold"]), maps=4)
    observations, masks = observations[:200], masks[:200]
    for actions in run_exports(agent, tmp_path, observations).values():
        assert compute_violation_rate(actions, masks) == 0
    masks = np.random.default_rng(0).random(masks.shape) < 0.5  # some rows mask every action
    expected = agent.predict(observations, deterministic=True, action_mask=masks)[0]
    assert masks[np.arange(200), expected][masks.any(axis=1)].all()
    for actions in run_exports(agent, tmp_path, observations, masks).values():
        np.testing.assert_array_equal(actions, expected)


@pytest.mark.parametrize("env_class", [MaskedBandit, DiscreteMaskedBandit])
def test_mask_that_depends_on_hidden_state_is_honoured(env_class):
    rng = np.random.default_rng(0)
    agent, observations, masks = train_with_masks(env_class(lambda _: [1, 1, rng.random() < 0.7]))
    assert compute_violation_rate(agent.predict(observations, deterministic=True)[0], masks) < 0.01


def test_mask_under_normalisation_is_exported_for_raw_observations(tmp_path):
    env = gym.wrappers.NormalizeObservation(MaskedBandit(RULES["oblique"]))
    agent, observations, masks = train_with_masks(env, maps=4)
    for actions in run_exports(agent, tmp_path, observations).values():
        assert compute_violation_rate(actions, masks) < 0.01


@pytest.mark.parametrize("name", ["replay-q", "q-learning"])
def test_masks_survive_saving_and_migration(name, tmp_path):
    agent, observations, masks = train_with_masks(MaskedBandit(RULES["threshold"]), agent=name)
    encoded = agent.task.encode(observations)[0]
    agent.save(path := tmp_path / "agent.somrl")
    assert (somrl.load(path).predict_mask(encoded) == masks).all()

    saved, masked_counts = agent.to_saved(), np.zeros_like(agent.visits.array)
    masked_counts[np.arange(len(masked_counts)), encoded.state] = ~masks[:, None]
    state = saved["agent"]["state"]
    state["masks"] = {"any": True, "barred": state["masks"]["barred"] | {"array": masked_counts}}
    if "shaping_scale" in (settings := saved["agent"]["settings"]):
        settings["wanderlust"] = settings.pop("shaping_scale")  # its name in format 4
    write_archive(path, saved | {"format_version": 4})
    error_rate = (somrl.load(path).predict_mask(encoded) != masks).mean()
    assert (
        error_rate == 0 if name == "replay-q" else error_rate < 0.05
    )  # only a replay buffer is exact
