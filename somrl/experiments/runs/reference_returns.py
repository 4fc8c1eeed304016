"""Reference evaluations, such as the random policy's, with a bounded number of steps."""

import gymnasium as gym

from somrl.experiments.runs.env_adapter import EnvAdapter
from somrl.training.evaluation import NON_TERMINATING_EPISODES, Evaluation, evaluate
from somrl.training.inference import PolicyLike
from somrl.training.rollout import DEFAULT_MAX_EPISODE_STEPS, get_max_episode_steps

RANDOM_EPISODES = 20


def is_non_terminating(agent: PolicyLike, env: gym.Env) -> bool:
    """Return whether `env` has no time limit and a test episode has to be truncated."""
    max_steps = get_max_episode_steps(env)
    if max_steps != DEFAULT_MAX_EPISODE_STEPS or (env.spec and env.spec.max_episode_steps):
        return False
    return bool(evaluate(agent, env, 1, max_steps=max_steps).lengths[0] == max_steps)


def evaluate_sample(agent: PolicyLike, env: gym.Env, episodes: int) -> Evaluation:
    """Run the first `episodes` of `evaluate`'s default episodes, or fewer if they never end."""
    if is_non_terminating(agent, env):
        episodes = min(episodes, NON_TERMINATING_EPISODES)
    return evaluate(agent, env, episodes, max_steps=get_max_episode_steps(env))


def evaluate_random_policy(env: gym.Env, episodes: int = RANDOM_EPISODES) -> Evaluation:
    """Evaluate the policy that samples uniformly from the unmasked actions."""
    adapter = EnvAdapter(env)
    adapter.action_space.seed(0)
    return evaluate_sample(lambda _: adapter.sample_action(), adapter, episodes)
