"""`distil_policy`, on short tasks whose teachers are known rules."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import Line, Tracking

import somrl
from somrl.distillation import comparison, search
from somrl.envs.planner import Planner
from somrl.exporters.footprint import estimate_footprint


@pytest.fixture(autouse=True)
def shorten_rounds(monkeypatch):
    monkeypatch.setattr(search, "ROUND_STEPS", (300, 300))
    monkeypatch.setattr(search, "UPDATE_COUNTS", (200, 200))
    monkeypatch.setattr(search, "START_COUNT", 0)
    monkeypatch.setattr(search, "LAST_SHAPE_ROUNDS", 3)
    monkeypatch.setattr(comparison, "SHORTEST_CONFIRMATION", (10, 300))
    monkeypatch.setattr(comparison, "LONGEST_CONFIRMATION", (100, 1_000))
    monkeypatch.setattr(comparison, "MIN_CONFIRMATION_STEPS", 0)


class Imitation(gym.Env):
    """Random observations. The reward is minus the distance to the action of `rule`."""

    def __init__(self, observation_space, action_space, rule):
        self.observation_space, self.action_space, self.rule = observation_space, action_space, rule
        self.seeds, self.step_count = [], 0

    def observe(self):
        self.observation = self.observation_space.sample()
        return self.observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.seeds.append(seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        reward = -np.abs(np.subtract(action, self.rule(self.observation), dtype=float)).sum()
        return self.observe(), reward, self.step_count % 20 == 0, False, {}


class MaskedImitation(Imitation):
    """Action 0 is the best, but is masked where the observation is positive."""

    def __init__(self):
        super().__init__(spaces.Box(-1, 1, (1,)), spaces.Discrete(3), lambda x: int(x[0] > 0))

    def action_masks(self):
        return np.array([self.observation[0] <= 0, True, True])

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


def make_absolute_env():
    """|x| needs two linear rules."""
    return Imitation(spaces.Box(-1, 1, (2,)), spaces.Box(0, 2, (1,)), lambda x: 2 * abs(x[:1]))


def compute_outputs(rules, x):
    """The formula that `UnitRules` documents."""
    offsets = x.clip(*rules.clip_bounds)[:, None] - rules.prototypes
    metric = rules.metric if rules.metric.ndim == 2 else np.diag(rules.metric)
    units = np.einsum("sui,ij,suj->su", offsets, metric, offsets).argmin(axis=1)
    return rules.levels[units] + np.matvec(rules.slopes[units], offsets[np.arange(len(x)), units])


def test_distil_policy_finds_smallest_map_and_reports_it(capsys):
    env = make_absolute_env()
    policy = somrl.distil_policy(env.rule, env, seed=0)
    report = policy.distillation
    assert "will step the environment" in capsys.readouterr().err
    assert (report.shape, report.keeps_return, report.teacher_return) == ((1, 2), True, 0)
    assert report.steps == env.step_count
    assert report.flash_bytes == estimate_footprint(policy).flash_bytes
    confirmation, earlier = np.split(env.seeds, [-2 * report.episodes])[::-1]
    assert (confirmation[::2] == confirmation[1::2]).all()
    assert not set(confirmation) & set(earlier)
    assert policy.visits.array.sum() == 20 * report.episodes
    assert sorted(policy.rules.slopes[:, 0, 0]) == pytest.approx([-2, 2], abs=0.1)
    assert not policy.rules.slopes[..., 1].any()  # pruned
    assert somrl.evaluate(policy, env, 10).mean_return > 0.03 * report.random_return


def test_distilled_policy_saves_and_loads_whole(tmp_path):
    env = make_absolute_env()
    policy = somrl.distil_policy(env.rule, env, shape=(2, 2), seed=0).rename(["x", "noise"])
    policy.save(tmp_path / "policy.somrl")
    loaded = somrl.load(tmp_path / "policy.somrl", env)
    x = np.random.default_rng(0).uniform(-5, 5, (200, 2))
    assert np.array_equal(loaded.predict(x)[0], policy.predict(x)[0])
    assert np.array_equal(loaded.novelty(x), policy.novelty(x))
    assert (loaded.distillation, loaded.table()) == (policy.distillation, policy.table())
    assert "x = " in str(loaded.explain(x[0]))
    assert np.allclose(compute_outputs(loaded.rules, x).clip(0, 2), loaded.predict(x)[0], atol=1e-4)


def test_distil_policy_is_reproducible():
    env = Tracking()
    first, second = (somrl.distil_policy(lambda x: -x / 2, env, seed=3) for _ in range(2))
    assert first.distillation == second.distillation


@pytest.mark.filterwarnings("ignore:.*does not keep")
@pytest.mark.parametrize(
    ("observation_space", "action_space", "rule"),
    [
        (spaces.Discrete(5, start=2), spaces.Discrete(2, start=-1), lambda x: x % 2 - 1),
        (spaces.Discrete(70), spaces.Discrete(2), lambda x: x % 2),  # a diagonal metric
        (
            spaces.Dict(a=spaces.MultiBinary(1), b=spaces.Box(0, 1, (2, 2))),
            spaces.MultiDiscrete([2, 3]),
            lambda x: np.array([x["a"][0], 2]),
        ),
        (spaces.MultiBinary(2), spaces.Box(-1, 1, (2,), np.int8), lambda x: x - 1),
        (spaces.Box(0, 1, (1,)), spaces.Box(0, 5_000, (1,), int), lambda x: (x * 5e3).astype(int)),
    ],
    ids=["discrete", "many features", "dict", "small integer box", "large integer box"],
)
def test_distil_policy_supports_spaces(observation_space, action_space, rule):
    env = Imitation(observation_space, action_space, rule)
    assert somrl.distil_policy(rule, env, shape=2, seed=0).distillation.score > 0.97


@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1e-3), (0, 1e-8)])
def test_distil_policy_supports_any_offset_and_scale(offset, scale):
    env = gym.wrappers.TimeLimit(Line(offset, scale), 40)
    policy = somrl.distil_policy(lambda x: int(x[0] < offset), env, seed=0)
    assert policy.distillation.keeps_return
    assert policy.predict([[offset - scale / 2, 0.1], [offset + scale / 2, 0.1]])[0].tolist() == [
        1,
        0,
    ]


@pytest.mark.filterwarnings("ignore:.*does not keep")
def test_distil_policy_resolves_difference_of_collinear_features():
    env = Imitation(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), lambda x: int(x[1] > 0))
    env = gym.wrappers.TransformObservation(
        env, lambda x: x[0] + [0, 1e-3] * x, env.observation_space
    )
    assert (
        somrl.distil_policy(lambda x: int(x[1] > x[0]), env, shape=1, seed=0).distillation.score
        > 0.97
    )


def test_distil_policy_sends_no_masked_action_and_predicts_masks(tmp_path):
    env = MaskedImitation()
    somrl.distil_policy(env.rule, env, slopes=False, seed=0).save(tmp_path / "policy.somrl")
    policy = somrl.load(tmp_path / "policy.somrl")
    assert (policy.rules.shape, policy.rules.slopes) == ((1, 1), None)  # the mask does the rest
    assert policy.predict([[-0.5], [0.5]])[0].tolist() == [0, 1]
    assert policy.predict([-0.5], action_mask=[0, 0, 1])[0] == 2


@pytest.mark.filterwarnings("ignore:.*does not keep")
def test_distil_policy_copies_stable_baselines3_teacher_on_dict_observations():
    from stable_baselines3 import PPO

    space = spaces.Dict(b=spaces.Box(-1, 1, (2,)), a=spaces.Box(-1, 1, (1,)))
    env = Imitation(space, spaces.Discrete(2), lambda x: 0)
    teacher = PPO("MultiInputPolicy", env, policy_kwargs={"net_arch": []}, seed=0, device="cpu")
    policy = somrl.distil_policy(teacher, env, shape=1, seed=0)
    observations = [env.observe() for _ in range(100)]
    expected = np.array([teacher.predict(x, deterministic=True)[0] for x in observations])
    assert 0.2 < expected.mean() < 0.8
    assert np.mean([policy.predict(x)[0] for x in observations] == expected) > 0.95


@pytest.mark.filterwarnings("ignore:.*does not keep")
def test_distil_policy_learns_from_planner_that_reads_simulator(monkeypatch):
    monkeypatch.setattr(search, "LAST_SHAPE_ROUNDS", 2)
    env = gym.make("somrl/Navigation-v0", max_episode_steps=100)
    report = somrl.distil_policy(Planner(env), env, shape=1, seed=0).distillation
    assert report.teacher_success_rate > 0.7
    assert report.student_success_rate > 0.4


def test_distil_policy_reads_features_beneath_wrapper():
    env = somrl.SOMObservation(Tracking(is_discrete=True), maps=2, seed=0)
    policy = somrl.distil_policy(lambda _: round(1 - env.unwrapped.x), env, seed=0)
    assert env.encoder.steps == 0
    assert policy.predict([[-0.9], [0], [0.9]])[0].tolist() == [2, 1, 0]


@pytest.mark.filterwarnings("ignore:.*does not keep")
@pytest.mark.parametrize("is_normalised", [True, False])
def test_distil_policy_keeps_raw_units_under_normalisation(is_normalised):
    def make_env():
        return gym.wrappers.TimeLimit(Line(offset=50, scale=10), 40)

    normalised = gym.wrappers.NormalizeObservation(make_env())
    teacher = somrl.train(normalised, 2_000, seed=0, maps=2)
    env = gym.wrappers.NormalizeObservation(make_env()) if is_normalised else make_env()
    policy = somrl.distil_policy(teacher, env, shape=1, seed=0)
    outputs = compute_outputs(policy.rules, np.array([[45, 0.1], [55, 0.1]]))
    assert outputs.argmax(axis=1).tolist() == [1, 0]
    assert somrl.evaluate(policy, make_env(), 20).mean_return > -7


def test_distil_policy_warns_with_figures_if_max_bytes_is_not_enough():
    env = make_absolute_env()
    with pytest.warns(UserWarning, match="does not keep"):
        limit = somrl.distil_policy(env.rule, env, shape=1, seed=0).distillation.flash_bytes
    with pytest.warns(
        UserWarning, match=rf"No map within max_bytes={limit} .* student -\d.*teacher 0"
    ):
        report = somrl.distil_policy(env.rule, env, max_bytes=limit, seed=0).distillation
    assert (report.keeps_return, report.flash_bytes) == (False, limit)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_bytes": 100}, ValueError, r"max_bytes=100 is too small.* needs [\d,]+ bytes"),
        ({"shape": (0, 2)}, ValueError, "shape="),
        ({"teacher": "agent.somrl"}, TypeError, "teacher must"),
        (
            {"teacher": lambda x: np.nan, "env": gym.wrappers.TimeLimit(Line(), 5)},
            ValueError,
            "teacher returned the action",
        ),
        ({"teacher": lambda x: np.float32([0, 0])}, ValueError, "teacher returned the action"),
        ({"env": "CartPole-v1"}, TypeError, "env must"),
    ],
)
def test_distil_policy_rejects_invalid_arguments(options, error, message):
    with pytest.raises(error, match=message):
        somrl.distil_policy(**{"teacher": lambda x: -x / 2, "env": Tracking()} | options)
