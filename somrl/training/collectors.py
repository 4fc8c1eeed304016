"""Collect transitions from single and vector environments, in any autoreset mode."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, override

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import Stateful, saves
from somrl.tabular.actions import ActionCodec
from somrl.tabular.transitions import (
    IDLE,
    RESET,
    STEPPED,
    TERMINATED,
    TRUNCATED,
    Episode,
    StateBatch,
    TransitionBatch,
)
from somrl.training.env_context import Task
from somrl.training.env_io import find_mask_reader, read_reward, read_rewards
from somrl.training.env_usage import acquire_env, compute_fingerprint
from somrl.training.learner import Learner
from somrl.wrappers.vector import get_autoreset_mode

# (batch, its number of steps, the indices of the environments that were reset, and a pair
# (episode, terminated) for each episode that ended). A named tuple would slow every step.
type Rollout = tuple[TransitionBatch, int, Sequence[int], Sequence[tuple[Episode, bool]]]
type State = tuple[np.ndarray, np.ndarray, np.ndarray]  # the fields of `StateBatch`
type Info = dict[str, Any] | list[dict[str, Any]]  # a list comes from `DictInfoToList`


class Collector(Stateful, ABC):
    """Steps a task's environment for a learner. Episodes continue across calls of `collect`.

    Attributes:
        full_mask: The action mask of all states that have none, so that `is` identifies them.
        time_limit: The length of the longest truncated episode.
    """

    _saved = saves("time_limit", resets="_reset_count")

    def __init__(self, task: Task, actions: ActionCodec, seed: int) -> None:
        self.task, self.actions = task, actions
        self.full_mask = np.ones((task.num_envs, actions.count), bool)
        self.time_limit = self._reset_count = 0
        self._base_seed = int(np.random.default_rng([seed, 3]).integers(2**30))
        self._paused_fingerprint: set[Any] = set()
        self._read_mask: Callable[[], Any] | None = None
        self.discard_episodes()

    @property
    def env(self) -> Any:
        return self.task.env

    @abstractmethod
    def collect(self, learner: Learner, get_step_limit: Callable[[], int]) -> Iterator[Rollout]:
        """Yield rollouts endlessly. The environment advances only when the next is requested.

        Args:
            learner: Selects the actions.
            get_step_limit: Returns the number of steps until the next callback or refit.
        """

    @abstractmethod
    def discard_episodes(self) -> None:
        """Drop the episodes in progress, so that the next rollout starts with a reset."""

    def pause(self) -> None:
        """Record the environment's state, to detect its use before the next `collect`."""
        self._paused_fingerprint = self._compute_fingerprint()

    def reencode(self, batch: TransitionBatch) -> TransitionBatch:
        """Return `batch` with the indices of the quantiser's current generation."""
        assert self.task.indexer
        state, next_state = (
            states._replace(indices=self.task.indexer.encode(states.features))
            for states in (batch.state, batch.next_state)
        )
        return batch._replace(state=state, next_state=next_state)

    def _resume(self) -> None:
        """Discard the episodes in progress if anything has used the environment since `pause`."""
        acquire_env(self.env, self)
        self._read_mask = find_mask_reader(self.env)
        if not self._paused_fingerprint <= self._compute_fingerprint():
            self.discard_episodes()

    def _reset_env(self) -> tuple[Any, Any]:
        """Seed each reset by its number, so that a resumed run has the same episodes."""
        self._reset_count += self.task.num_envs
        return self.env.reset(seed=self._base_seed + self._reset_count)

    def _make_reset_batch(self, state: StateBatch, step_type: np.ndarray) -> TransitionBatch:
        """Return a batch in which no sub-environment took an action."""
        num_envs = len(step_type)
        actions, rewards = self.actions.make_placeholder(num_envs), np.zeros(num_envs)
        return TransitionBatch(np.arange(num_envs), state, actions, rewards, state, step_type)

    def _compute_fingerprint(self) -> set[Any]:
        features = self.task.wrapper and self.task.wrapper.last_encoding[0].tobytes()
        return compute_fingerprint(self.env) | {features}


class SingleCollector(Collector):
    """Collects up to `learner.max_rollout_steps` steps at a time, to amortise the overhead."""

    @override
    def discard_episodes(self) -> None:
        self._state: State | None = None
        self._episode_return, self._episode_length = 0.0, 0
        self._pending = 0, 0.0, 0  # a rollout's remaining steps, epsilon and generation

    @override
    def collect(self, learner: Learner, get_step_limit: Callable[[], int]) -> Iterator[Rollout]:
        env, encoder, select_actions = self.env, self.task.encoder, learner.select_training_actions
        self._resume()
        while True:
            if not (state := self._state):
                self._state = state = self._encode_state(*self._reset_env())
                yield self._make_reset_batch(StateBatch(*state), np.array([RESET])), 0, [0], ()
                continue
            # An interrupted rollout is continued, so that callbacks do not change the results.
            remaining, epsilon, generation = self._pending
            if not remaining or generation != encoder.generation:
                remaining, epsilon = learner.max_rollout_steps, learner.exploration
                generation = encoder.generation
            step_limit = min(remaining, get_step_limit()) if remaining > 1 else 1
            step_type, states, raw_actions, rewards = STEPPED, [state], [], []
            try:
                for step in range(learner.steps, learner.steps + step_limit):
                    raw_action, action = select_actions(state[0], state[1], state[2], epsilon)
                    observation, reward, terminated, truncated, info = env.step(action[0])
                    reward = read_reward(reward, step)
                    state = self._encode_state(observation, info)
                    states.append(state)
                    raw_actions.append(raw_action)
                    rewards.append(reward)
                    self._episode_return += reward
                    if terminated or truncated or encoder.generation != generation:
                        break
                step_type = TERMINATED if terminated else TRUNCATED if truncated else STEPPED
            finally:
                if step_count := len(raw_actions):  # the steps before an error count too
                    self._state = state
                    self._pending = remaining - step_count, epsilon, generation
                    batch = _make_batch(states, raw_actions, rewards, step_type)
                    yield batch, step_count, (), self._record_steps(step_count, step_type)

    def _record_steps(self, step_count: int, step_type: int) -> Sequence[tuple[Episode, bool]]:
        self._episode_length += step_count
        if step_type == STEPPED:
            return ()
        episode = Episode(self._episode_return, self._episode_length)
        self.discard_episodes()
        return [(episode, step_type == TERMINATED)]

    def _encode_state(self, observation: Any, info: dict[str, Any]) -> State:
        mask, wrapper = info.get("action_mask"), self.task.wrapper
        if mask is None and self._read_mask:
            mask = self._read_mask()
        mask = self.full_mask if mask is None else self.actions.read_mask(mask, 1)
        if wrapper:
            features, indices = wrapper.get_last_encoding(observation)
        else:
            features, indices = self.task.encoder.encode_observation(observation, False)
        return features, indices, mask


def _make_batch(
    states: list[State], raw_actions: list[np.ndarray], rewards: list[float], last_step_type: int
) -> TransitionBatch:
    before: Sequence[np.ndarray]
    after: Sequence[np.ndarray]
    if len(raw_actions) == 1:  # nothing to concatenate
        (before, after), action = states, raw_actions[0]
    else:
        action, *fields = map(np.concatenate, [raw_actions, *zip(*states, strict=True)])
        before, after = [field[:-1] for field in fields], [field[1:] for field in fields]
    env_index, step_type = _get_constant_columns(len(raw_actions), last_step_type)
    state, next_state = StateBatch._make(before), StateBatch._make(after)
    reward = np.array(rewards)
    return TransitionBatch._make((env_index, state, action, reward, next_state, step_type))


@cache
def _get_constant_columns(step_count: int, last_step_type: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's `env_index` and `step_type`."""
    return np.zeros(step_count, np.int64), np.array([STEPPED] * (step_count - 1) + [last_step_type])


class VectorCollector(Collector):
    """Collects one step of every sub-environment at a time."""

    @override
    def discard_episodes(self) -> None:
        self._state: StateBatch | None = None
        self._done = np.zeros(self.task.num_envs, bool)
        self._totals = np.zeros((2, self.task.num_envs))  # each episode's return and length so far

    @override
    def collect(self, learner: Learner, get_step_limit: Callable[[], int]) -> Iterator[Rollout]:
        env, mode, indices = self.env, get_autoreset_mode(self.env), np.arange(self.task.num_envs)
        self._resume()
        while True:
            if not (state := self._state):
                self._last_output = self._reset_env()
                yield self._record_resets(~self._done, self.full_mask)
                continue
            if mode != AutoresetMode.NEXT_STEP and self._done.any():
                if mode == AutoresetMode.DISABLED:
                    self._last_output = env.reset(options={"reset_mask": self._done.copy()})
                yield self._record_resets(self._done, state.action_mask)
                continue
            raw_actions, actions = learner.select_training_actions(*state, learner.exploration)
            observations, rewards, terminated, truncated, info = env.step(actions)
            rewards = read_rewards(rewards, len(indices), learner.steps)
            step_type = np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, STEPPED))
            if mode == AutoresetMode.NEXT_STEP:
                step_type[self._done] = RESET
            self._last_output = observations, info
            next_state = self._encode_last_output(self.full_mask)
            if mode == AutoresetMode.SAME_STEP and (done := step_type >= TRUNCATED).any():
                next_state = self._restore_final_states(next_state, done, info)
            batch = TransitionBatch(indices, state, raw_actions, rewards, next_state, step_type)
            yield self._record_batch(batch)

    def _record_resets(self, is_reset: np.ndarray, masks: np.ndarray) -> Rollout:
        state = self._encode_last_output(masks | is_reset[:, None])
        return self._record_batch(self._make_reset_batch(state, np.where(is_reset, RESET, IDLE)))

    def _record_batch(self, batch: TransitionBatch) -> Rollout:
        self._state = batch.next_state
        step_type, totals, done = batch.step_type, self._totals, self._done
        step_count, any_reset, any_done = _update_totals(batch.reward, step_type, totals, done)
        episodes = [
            (Episode(totals.item(0, i), int(totals[1, i])), step_type.item(i) == TERMINATED)
            for i in (done.nonzero()[0].tolist() if any_done else ())
        ]
        reset_envs = (step_type == RESET).nonzero()[0].tolist() if any_reset else ()
        return batch, step_count, reset_envs, episodes

    def _encode_last_output(self, default_masks: np.ndarray) -> StateBatch:
        observations, info = self._last_output
        if wrapper := self.task.wrapper:
            features, indices = wrapper.get_last_encoding(observations)
        else:
            features, indices = self.task.encoder.encode_observation(observations, True)
        return StateBatch(features, indices, self._read_masks(info, default_masks))

    def _restore_final_states(self, state: StateBatch, done: np.ndarray, info: Info) -> StateBatch:
        """Replace the states of sub-environments that were reset in this step by the final ones."""
        features, indices = state.features.copy(), state.indices.copy()
        if wrapper := self.task.wrapper:
            features[done], indices[done] = wrapper.final_encoding
        else:
            for env_index, observation in zip(*_read_info(info, "final_obs"), strict=True):
                indices[env_index] = self.task.encoder.encode_observation(observation, False).state
        if isinstance(info, dict):
            final_info = info.get("final_info", {})
        else:
            final_info = [env_info.get("final_info", {}) for env_info in info]
        masks = self._read_masks(final_info, state.action_mask | done[:, None], is_current=False)
        return StateBatch(features, indices, masks)

    def _read_masks(self, info: Info, defaults: np.ndarray, is_current: bool = True) -> np.ndarray:
        env_indices, values = _read_info(info, "action_mask")
        if not len(env_indices) and is_current and self._read_mask:
            env_indices, values = range(len(defaults)), self._read_mask()
        if not len(env_indices):
            return defaults
        masks = defaults.copy()
        masks[env_indices] = self.actions.read_mask(values, len(env_indices))
        return masks


@jit_no_refcount
def _update_totals(
    rewards: np.ndarray, step_types: np.ndarray, totals: np.ndarray, done: np.ndarray
) -> tuple[int, bool, np.bool]:
    """Update `totals` and `done`. Return the step count, and whether any was reset or is done."""
    step_count, any_reset = 0, False
    for env_index, step_type in enumerate(step_types):
        done[env_index] = step_type >= TRUNCATED
        if step_type == RESET:
            totals[0, env_index] = totals[1, env_index] = 0
            any_reset = True
        elif step_type >= STEPPED:
            totals[0, env_index] += rewards[env_index]
            totals[1, env_index] += 1
            step_count += 1
    return step_count, any_reset, done.any()


def _read_info(info: Info, key: str) -> tuple[Any, Any]:
    """Return the indices of the sub-environments that have `key` in `info`, and their values."""
    if isinstance(info, list):
        indices = [index for index, env_info in enumerate(info) if key in env_info]
        return indices, [info[index][key] for index in indices]
    if key not in info:
        return (), ()
    values = info[key]
    if isinstance(values, tuple):  # the masks of all sub-environments, one array per dimension
        return range(len(values[0])), values
    present = np.flatnonzero(np.broadcast_to(info.get(f"_{key}", True), len(values)))
    return present, np.asarray(values)[present]


def make_collector(task: Task, actions: ActionCodec, seed: int) -> Collector:
    """Return the collector for the type of `task.env`."""
    cls = VectorCollector if isinstance(task.env, VectorEnv) else SingleCollector
    return cls(task, actions, seed)
