"""From a dataset to an agent's weights: clone the log's policy, improve it, and evaluate it."""

from dataclasses import replace

import numpy as np

from somrl.encoding.reservoir import MAX_STATES
from somrl.offline.behaviour import Behaviour, ContinuousBehaviour, DiscreteBehaviour
from somrl.offline.critic import Critic
from somrl.offline.dataset import Dataset
from somrl.offline.encoded_log import CHUNK_ROWS, EncodedLog, iter_chunks
from somrl.offline.planning import ModelPlanner
from somrl.offline.regression import CellBasis, CellRegression, TableWeights
from somrl.offline.report import DatasetReport, compute_agreement
from somrl.offline.simulator import LogSimulator
from somrl.tabular.actions import ActionCodec
from somrl.tabular.local_linear import CellGeometry
from somrl.training.env_context import Task

HELD_OUT_FRACTION = 0.1
MIN_EPISODES = 20  # with fewer, the episodes are cut into parts for holding out
MIN_ROWS = 100
MARGIN = 3.0  # the mean lead of the greedy action's preference, in mean absolute rewards


class LogLearner:
    """Fits the maps of `task` to `dataset` on construction, unless they are frozen.

    Attributes:
        log: The encoded log. Its discrete actions are indices into those that occur.
        raw_actions: The actions as the agent's codec encodes them.
        behaviour: The logging policy, after `fit`.
        report: The estimates, after a `fit` that held episodes out.
    """

    behaviour: Behaviour
    report: DatasetReport | None = None

    def __init__(
        self,
        dataset: Dataset,
        task: Task,
        codec: ActionCodec,
        gamma: float,
        rng: np.random.Generator,
    ) -> None:
        self._dataset, self._task, self._codec, self._rng = dataset, task, codec, rng
        self._rows = np.arange(len(dataset.rewards))
        self.raw_actions = actions = codec.encode(dataset.actions)
        if actions.ndim == 1:
            self._columns, actions = np.unique(actions, return_inverse=True)
        else:
            self.raw_actions = actions = actions.clip(-1, 1)
        self.log = EncodedLog(
            *self._encode_states(), actions, dataset.rewards, dataset.terminated, dataset.is_last,
            gamma,
        )  # fmt: skip

    def fit(self, cells: CellGeometry | None, hold_out: bool) -> tuple[TableWeights, TableWeights]:
        """Fit `cells`, if the tables have any, and return the weights of V and of the policy."""
        task, rows = self._task, self._rows
        is_held_out = self._hold_out_episodes() if hold_out else np.zeros(len(rows), bool)
        log, cells = self.log, cells or CellGeometry(task.map_count, task.unit_count, 0)
        sample = self._rng.permutation(rows)[:MAX_STATES]
        if cells.feature_count:
            cells.fit(log.get_states(sample))
        is_visited = log.sum_by_unit(rows, task.unit_count) > 0
        basis = CellBasis(cells, is_visited, log.get_states(sample[:CHUNK_ROWS]))
        behaviour_class = DiscreteBehaviour if log.actions.ndim == 1 else ContinuousBehaviour
        self.behaviour = behaviour = behaviour_class(log, rows[~is_held_out], basis, self._rng)
        simulator = task.indexer and LogSimulator.fit_if_accurate(behaviour, task.indexer.encode)
        if simulator:
            policy = ModelPlanner(simulator).improve_policy()
        else:
            policy = behaviour.fit_policy(Critic(behaviour, behaviour.rows).improve_actions())
        critic = Critic(behaviour, rows)
        critic.evaluate_policy(policy)
        if hold_out:
            self.report = self._build_report(policy, critic, rows[is_held_out], bool(simulator))
        values = critic.values.copy(log.value_scale).compute_table_weights()
        is_discrete = log.actions.ndim == 1
        return values, self._convert_logits(
            policy
        ) if is_discrete else policy.compute_table_weights()

    def count_visits(self) -> np.ndarray:
        """Return the number of rows for each unit and column of an agent's `visits`."""
        log, task = self.log, self._task
        visits = np.zeros((task.map_count, task.unit_count, self._codec.count))
        if log.actions.ndim > 1:
            visits[..., 0] = log.sum_by_unit(self._rows, task.unit_count)
        else:
            for action, column in enumerate(self._columns):
                rows = self._rows[log.actions == action]
                visits[..., column] = log.sum_by_unit(rows, task.unit_count)
        return visits

    def _encode_states(self) -> tuple[np.ndarray, np.ndarray]:
        dataset, task = self._dataset, self._task
        if not (encoder := task.indexer):
            return task.encoder.encode_observation(dataset.observations, True)
        if history := task.history:
            frames, is_first = task.flatten(dataset.observations)[0], np.roll(dataset.is_last, 1)
            features = history.compute_episode_features(frames, dataset.actions, is_first)
        else:
            features = encoder.layout.flatten(dataset.observations, True)
        # Shuffled, because maps that follow a policy are fitted mostly to the latest states.
        encoder.reservoir.add(features[self._rng.permutation(self._rows)[: 5 * MAX_STATES]])
        if not encoder.frozen:
            encoder.refit()
            # A transfer blurs the tables, and a few new states would hardly move the maps.
            encoder.next_refit_step += min(len(features), MAX_STATES) // 2
        dtype = np.min_scalar_type(task.unit_count)
        parts = [encoder.encode(features[rows]).astype(dtype) for rows in iter_chunks(self._rows)]
        return features, np.concatenate(parts)

    def _hold_out_episodes(self) -> np.ndarray:
        """Return whether each row is held out."""
        if (row_count := len(self._rows)) < MIN_ROWS:
            raise ValueError(f"dataset has {row_count} rows, expected at least {MIN_ROWS}")
        is_last = self.log.is_last
        if is_last.sum() < MIN_EPISODES:
            is_last = is_last | ((self._rows + 1) % (row_count // MIN_EPISODES) == 0)
            self.log = replace(self.log, is_last=is_last)
        count = is_last.sum()  # the last episode may be unfinished, so it is never held out
        episodes = self._rng.choice(count - 1, round(HELD_OUT_FRACTION * count), replace=False)
        return np.isin(is_last.cumsum() - is_last, episodes)

    def _build_report(
        self, policy: CellRegression, critic: Critic, rows: np.ndarray, uses_model: bool
    ) -> DatasetReport:
        log, behaviour = self.log, self.behaviour
        first, last = log.get_first_rows(rows), rows[log.is_last[rows]]
        # V goes on past a time limit, so its value there is replaced by the last reward.
        tails = (critic.predict_values(last) - log.rewards[last]) * ~log.terminated[last]
        estimates = critic.predict_values(first) - log.gamma ** (last - first) * tails
        coverage = agreement = 0.0
        for part in iter_chunks(rows):
            inputs, support = behaviour.compute_logged_support(part)
            actions = behaviour.get_greedy_actions(policy.predict(inputs))
            usual_actions = behaviour.get_greedy_actions(behaviour.policy.predict(inputs))
            coverage += support.is_covered(actions).sum() / len(rows)
            agreement += compute_agreement(actions, usual_actions) * len(part) / len(rows)
        returns, gains = self._dataset.compute_episode_returns(), estimates - log.returns[first]
        return DatasetReport(
            rows=len(self._rows),
            episodes=len(returns),
            log_return=float(returns.mean()),
            held_out_episodes=len(first),
            gamma=log.gamma,
            log_value=float(log.returns[first].mean()),
            estimated_value=float(estimates.mean()),
            standard_error=float(gains.std(ddof=1) / np.sqrt(len(first))),
            coverage=float(coverage),
            agreement=agreement,
            uses_model=uses_model,
        )

    def _convert_logits(self, policy: CellRegression) -> TableWeights:
        """Return preferences for all actions that are like advantages: the highest is near 0."""
        log, unit_count, leads = self.log, self._task.unit_count, []
        for rows in iter_chunks(self._rows):
            logits = policy.predict(self.behaviour.compute_inputs(rows))
            leads.append(logits.max(axis=1) - logits.mean(axis=1))
        lead, margin = np.concatenate(leads), MARGIN * (abs(log.rewards).mean() or 1.0)
        factor = margin / max(lead.mean(), 1.0)
        levels, slopes = policy.copy(factor).compute_table_weights()
        # The logged actions have a mean of 0, so one of them always leads the others.
        all_levels = np.full((*levels.shape[:2], self._codec.count), -margin)
        all_slopes = np.zeros((*all_levels.shape, slopes.shape[3]))
        all_levels[:, :, self._columns] = levels - levels.mean(axis=2, keepdims=True)
        all_slopes[:, :, self._columns] = slopes - slopes.mean(axis=2, keepdims=True)
        sums = log.sum_by_unit(self._rows, unit_count, factor * lead)
        all_levels -= (sums / log.sum_by_unit(self._rows, unit_count).clip(1))[..., None]
        return TableWeights(all_levels, all_slopes)
