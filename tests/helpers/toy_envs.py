"""Small environments with known optimal policies."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Scripted(gym.Env):
    """Returns scripted (observation, reward, terminated, truncated) rows, starting in state 0."""

    def __init__(self, script, states=3, actions=2):
        self.observation_space, self.action_space = (
            spaces.Discrete(states),
            spaces.Discrete(actions),
        )
        self.script, self.taken = iter(script), []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.taken.append(int(action))
        return *next(self.script), {}


class Sampled(gym.Env):
    """Random observations from any space, in episodes of ten steps unless `endless`."""

    def __init__(self, space, action_space=None, endless=False):
        self.observation_space, self.action_space = space, action_space or spaces.Discrete(2)
        self.endless, self.taken = endless, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.append(action)
        self.steps += 1
        return (
            self.observation_space.sample(),
            0.0,
            self.steps == 10 and not self.endless,
            False,
            {},
        )


class RandomRewards(Sampled):
    """Random rewards make the units prefer different actions. The masks are random too."""

    def __init__(self, observations, actions, masked=False):
        super().__init__(observations, actions)
        self.masked = masked

    def step(self, action):
        observation, _, *flags, info = super().step(action)
        if self.masked:
            info["action_mask"] = np.int8(self.np_random.random(self.action_space.n) < 0.3)
        return observation, self.np_random.normal(), *flags, info


class Line(gym.Env):
    """Walk to the middle of a line, whose position is reported as offset + scale * x."""

    def __init__(self, offset=0.0, scale=1.0, fail_at=None, nan_at=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.action_space = spaces.Discrete(2)
        self.offset, self.scale, self.fail_at, self.nan_at = offset, scale, fail_at, nan_at
        self.total = 0

    def observe(self):
        return np.array([self.offset + self.scale * self.x, 0.1])  # the second is constant

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action):
        self.total += 1
        if self.total == self.fail_at:
            raise RuntimeError("the motor burnt out")
        self.x = np.clip(self.x + (0.1 if action else -0.1), -1, 1)
        reward = np.nan if self.total == self.nan_at else -1.0
        return self.observe(), reward, bool(abs(self.x) < 0.1), False, {}


class Tracking(gym.Env):
    """The best action is -x / 2 for a random x. Every episode has `length` steps."""

    def __init__(self, length=40, terminates=True, offset=0.0, clock=None, is_discrete=False):
        self.length, self.terminates, self.offset = length, terminates, offset
        self.clock, self.is_discrete = clock or (lambda step: []), is_discrete
        self.observation_space = spaces.Box(-np.inf, np.inf, (1 + len(self.clock(0)),), float)
        self.action_space = spaces.Discrete(3) if is_discrete else spaces.Box(-1, 1, (1,))

    def sample_observation(self):
        self.x = self.np_random.uniform(-1, 1)
        return np.array([self.x, *self.clock(self.step_count)], float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def compute_error(self, action, x):
        return np.abs(((action - 1) / 2 if self.is_discrete else action[..., 0]) + x / 2)

    def step(self, action):
        reward = self.offset - float(self.compute_error(action, self.x))
        self.step_count += 1
        is_last = self.step_count == self.length
        flags = is_last and self.terminates, is_last and not self.terminates
        return self.sample_observation(), reward, *flags, {}


LINE_SOLVED = -6.5  # the best policy averages -4.6, and a random one about -25

if "Line-v0" not in gym.registry:
    gym.register("Line-v0", entry_point=Line, max_episode_steps=40)


def compute_optimal_values(env, gamma):
    """Return Q* by value iteration on a toy-text environment's transition table."""
    model = env.unwrapped.P
    q = np.zeros((len(model), env.action_space.n))
    for _ in range(1000):
        v = q.max(axis=1)
        for s, a in np.ndindex(q.shape):
            q[s, a] = sum(p * (r + gamma * v[t] * (not end)) for p, t, r, end in model[s][a])
    return q
