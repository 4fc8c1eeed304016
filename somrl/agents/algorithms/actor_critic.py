"""Off-policy actor-critic for continuous actions."""

import math
from typing import Annotated, Any, ClassVar, NamedTuple, override

import numpy as np
from pydantic import Field

from somrl.agents.base import Schedule
from somrl.agents.replay_agent import ReplayAgent
from somrl.common.jit import jit_no_refcount
from somrl.common.serialisation import saves
from somrl.common.settings import Count, Fraction, Tunable
from somrl.dynamics.rollouts import RolloutPolicy
from somrl.encoding.encoder import EncodedObservations
from somrl.exploration.base import ReplayTables
from somrl.exploration.noise import MIN_LOG_SCALE, ActionNoise, add_noise
from somrl.tabular import local_linear
from somrl.tabular.actions import ContinuousActions
from somrl.tabular.local_linear import CellWorkspace, LinearWeights
from somrl.tabular.replay_buffer import ReplayBatch
from somrl.tabular.transitions import RESET, TERMINATED

NoiseStd = Annotated[float, Field(gt=0, lt=1)]
GAMMA_TUNING = Tunable(0.25, 3, horizon=True, attribute="effective_gamma")

PROXIMAL_WEIGHT = 0.07  # towards the behaviour policy's mean, which keeps replay from diverging
SATURATION_WEIGHT = 0.4  # towards the action range, outside which the noise explores nothing
RATIO_EXPONENT = 0.4  # a product over many dimensions would otherwise zero most importance ratios
MAX_RATIO, MAX_ADVANTAGE = 1.5, 4.0
MIN_HORIZON, MAX_HORIZON = 20, 200  # steps
HORIZON_FRACTION = 0.7  # of the time limit
MIN_WINDOW = 6_000  # steps
STEP_SIZE_DECAY_STEPS = 25_000
SCALE_RATE = 0.01  # of each unit's running mean of the squared advantage
NOISE_RATE = 1.25e-5
# Simulated steps cost no failures, so they explore more. They are on-policy, so they teach faster.
ROLLOUT_NOISE_FACTOR, ROLLOUT_NOISE_COMPONENTS = 1.25, np.array([[0.75, 1.0]])
ROLLOUT_CRITIC_FACTOR, ROLLOUT_ACTOR_FACTOR = 0.5, 3.0
ROLLOUT_ERROR_SCALE = 0.2  # at this error of the model, rollouts move the actor as replay does
ROLLOUT_RATE_DECREASE = 0.7  # over the budget


class ActorCritic(ReplayAgent):
    """The default agent for Box actions: an actor and a critic on an extended Kohonen map.

    Each unit holds a mean action mu, a value V, and their slopes. The actor moves towards sampled
    actions with a positive advantage. The critic is V-trace (Espeholt et al., 2018).

    A segment is processed backwards. G starts as V(s'), or 0 after termination, and the action a
    was sampled from the behaviour policy pi_b, with mean mu_b and standard deviation sigma_b:

        rho = (pi(a) / pi_b(a))^0.4                       without the exponent in a rollout
        adv = r + gamma G - V(s)                          r includes any shaping
        w   = min(1.5, rho) clip(adv / its running RMS in these units, -4, 4)
        V  += alpha min(1, rho) adv
        mu += alpha_actor (w (a - mu) + 0.07 (mu_b - mu) + 0.4 (clip(mu) - mu) - c mu)
        log sigma += 0.0000125 w ((a - mu_b)^2 / sigma_b^2 - 1)
        G = V(s) + lambda min(1, rho) adv

    Actions are scaled to [-1, 1], and each dimension has its own sigma. c decreases from 0.02 to
    0 over the budget. After t steps, the step sizes are

        end + (start - end) (1 - sqrt(t / budget)) / (1 + t / 25,000)      in replay
        k start (1 - 0.7 t / budget) / (1 + t / 25,000)                    in a rollout

    where k is 0.5 `model_trust` for the critic, and min(3, 0.2 / e) for the actor. e is the model's
    held-out error in the next state, in standard deviations.

    `ReplayAgent` and `BaseAgent` have further settings.

    Attributes:
        gamma: The discount factor. By default 1 - 1 / horizon, where the horizon is 0.7 of the
            observed time limit, clipped to between 20 and 200 steps.
        alpha: The critic's step size; by default (0.4, 0.04).
        alpha_actor: The actor's step size.
        model_steps: By default 80.
        noise: The maximum sigma, as a fraction of half the action range.
        window: The number of latest steps that are replayed. By default half of all steps, and at
            least 6,000.
    """

    gamma: Annotated[Fraction | None, GAMMA_TUNING] = None
    lam: Fraction = 0.9
    model_steps: Annotated[float, Field(ge=0, le=10_000)] = 80
    capacity: Annotated[int, Field(ge=2)] = 30_000
    slopes: bool | None = True
    alpha_actor: Annotated[Schedule, Tunable(0.3, 3, most=1)] = (0.04, 0.006)
    noise: Annotated[NoiseStd | tuple[NoiseStd, NoiseStd], Tunable(0.3, 1.5, 0.95)] = (0.6, 0.2)
    window: Count | None = None

    on_policy = True
    segment_length = 16
    averaging_exponent = 15
    # c above. An action that saturates early at one bound would never explore the other.
    action_decay: ClassVar[float] = 0.02
    _saved = saves("v", "mu", "mean_mu", "scale", noise="action_noise")

    @override
    def default_alpha(self) -> Schedule:
        return 0.4, 0.04

    def make_action_codec(self) -> ContinuousActions:
        return ContinuousActions(self.task.action_space)

    def _setup_exploration(self, max_hold: int) -> None:
        dimension_count = self.actions.dimension_count
        self.action_noise = ActionNoise(self.task.num_envs, dimension_count, max_hold, self.rng)

    def setup(self) -> None:
        if hasattr(self, "update"):
            raise TypeError(
                f"{type(self).__name__}.update would never be called, because ActorCritic learns "
                "only by replay: subclass somrl.Agent or somrl.QLearning"
            )
        super().setup()
        size = self.actions.dimension_count
        self.v, self.mu, self.mean_mu = map(self.new_local_linear_table, (1, size, size))
        self.scale = self.new_table()

    def get_replay_tables(self) -> ReplayTables:
        return ReplayTables(self.v, self.mu, self.mean_mu)

    def values(self, states: Any) -> np.ndarray:
        return self.v[states] + self.value_offset

    @property
    def effective_gamma(self) -> float:
        if self.gamma is not None:
            return self.gamma
        time_limit = max(self._collector.time_limit, self.hidden_time_limit) or math.inf
        return 1 - 1 / min(max(HORIZON_FRACTION * time_limit, MIN_HORIZON), MAX_HORIZON)

    def get_step_size(self, schedule: Schedule | None, is_simulated: bool = False) -> float:
        """Return `now(schedule)` with further decay, so that a long budget does not delay it."""
        if not isinstance(schedule, tuple):
            return self.now(schedule)
        decay = 1 + (self.steps - self.schedule_start) / STEP_SIZE_DECAY_STEPS
        if is_simulated:
            return schedule[0] * (1 - ROLLOUT_RATE_DECREASE * self.progress) / decay
        return schedule[1] + (self.now(schedule) - schedule[1]) / decay

    @property
    def exploration(self) -> float:
        """The noise's current maximum sigma, or 1 during the warm-up."""
        std = self.now(self.noise)
        if self.reward_statistics.is_informative:  # the noise explores enough to fit the maps
            return std
        return self.heuristics.adjust_exploration_rate(self, std)

    def select_training_actions(
        self, features: np.ndarray, indices: np.ndarray, masks: np.ndarray, rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if rate < 1:  # after the warm-up, rewards may differ merely by the cost of the action
            self.heuristics.reward_statistics.mark_informative()
        samples = self.action_noise.sample(self.mu.compute_outputs(features, indices), rate)
        return samples, self.actions.decode(samples[:, 0])

    def select_actions(
        self, encoded: EncodedObservations, deterministic: bool, action_mask: Any = None
    ) -> np.ndarray:
        if action_mask is not None:
            raise ValueError("ActorCritic does not accept action_mask: its actions are continuous")
        actions = self.compute_preferences(encoded)
        if not deterministic:
            sigma = self.now(self.noise) * np.exp(self.action_noise.log_scales)
            actions += sigma * self._predict_rng.standard_normal(actions.shape)
        return self.actions.decode(actions)

    @override
    def begin_episode(self, copy: int) -> None:
        # Slow noise has a measured gain only where episodes terminate: see docs/benchmarks.md.
        self.action_noise.reset(copy, has_slow_component=TERMINATED in self.replay_buffer.step_type)

    @property
    @override
    def replay_window(self) -> int:
        return self.window or max(MIN_WINDOW, self.steps // 2)

    def make_rollout_policy(self, rollout_count: int) -> RolloutPolicy:
        std, log_scales = ROLLOUT_NOISE_FACTOR * self.now(self.noise), self.action_noise.log_scales
        noise = self.rng.standard_normal((rollout_count, len(log_scales), 1))

        def select_actions(states: EncodedObservations) -> np.ndarray:
            means = self.mu[states]
            return add_noise(means, std, log_scales, ROLLOUT_NOISE_COMPONENTS, noise, self.rng)

        return select_actions

    def replay_segments(self, batch: ReplayBatch) -> None:
        alpha = self.get_step_size(self.alpha, batch.is_simulated)
        alpha_actor = self.get_step_size(self.alpha_actor, batch.is_simulated)
        if batch.is_simulated:
            alpha *= ROLLOUT_CRITIC_FACTOR * self.model_trust
            error = self._model.state_error if self._model else 0.0
            alpha_actor *= min(ROLLOUT_ACTOR_FACTOR, ROLLOUT_ERROR_SCALE / max(error, 1e-9))
        exponent = 1.0 if batch.is_simulated else RATIO_EXPONENT
        decay = self.action_decay * (1 - self.progress)
        _replay_segments(
            batch, self.v.cells.workspace, self.v.weights, self.mu.weights, self.scale.array,
            self.action_noise.log_scales, np.empty(self.actions.dimension_count),
            _ActorCriticParameters(self.lam, alpha, alpha_actor, exponent, decay),
        )  # fmt: skip


class _ActorCriticParameters(NamedTuple):
    lam: float
    alpha: float
    alpha_actor: float
    ratio_exponent: float
    action_decay: float


@jit_no_refcount
def _replay_segments(
    batch: ReplayBatch, cells: CellWorkspace, v: LinearWeights, mu: LinearWeights,
    scale: np.ndarray, log_scales: np.ndarray, means: np.ndarray,
    parameters: _ActorCriticParameters,
) -> None:  # fmt: skip
    """Apply the equations of `ActorCritic`. `means` is a buffer of shape (dimensions,)."""
    rows, segments, reward_adjustments, discounts, min_return, max_return, _ = batch
    for i in range(len(segments)):
        next_return, last_row = 0.0, -1
        for t in range(segments.shape[1] - 1, -1, -1):
            row, next_row = segments[i, t], last_row
            if row < 0:
                continue
            local_linear.load_state(cells, rows.features, rows.indices, row)
            value, last_row = local_linear.compute_output(v, cells, 0), row
            if next_row < 0 or rows.step_type[next_row] == RESET:  # no transition: bootstrap
                next_return = 0.0 if rows.step_type[row] == TERMINATED else value
                continue

            log_ratio, sample = 0.0, rows.action[next_row]
            for j in range(len(means)):
                means[j] = local_linear.compute_output(mu, cells, j)
                action, mu_b, sigma_b = sample[0, j], sample[1, j], sample[2, j]
                offset = action - min(max(means[j], -1.0), 1.0)
                log_ratio += ((action - mu_b) ** 2 - offset**2) / (2 * sigma_b**2)
            rho = min(math.exp(parameters.ratio_exponent * log_ratio), MAX_RATIO)
            reward = rows.reward[next_row] + reward_adjustments[i, t]
            target = reward + discounts[i, t] * min(max(next_return, min_return), max_return)
            advantage = target - value
            local_linear.apply_update(v, cells, 0, parameters.alpha * min(rho, 1.0) * advantage)
            next_return = value + parameters.lam * min(rho, 1.0) * advantage

            mean_square = 1e-300
            for m, unit in enumerate(cells.units):
                scale[m, unit, 0] += SCALE_RATE * (advantage**2 - scale[m, unit, 0])
                mean_square += scale[m, unit, 0] / len(scale)
            w = rho * min(max(advantage / math.sqrt(mean_square), -MAX_ADVANTAGE), MAX_ADVANTAGE)
            for j in range(len(means)):
                action, mu_b, sigma_b = sample[0, j], sample[1, j], sample[2, j]
                clipped = min(max(means[j], -1.0), 1.0)
                change = w * (action - clipped) + PROXIMAL_WEIGHT * (mu_b - means[j])
                change += SATURATION_WEIGHT * (clipped - means[j])
                change -= parameters.action_decay * means[j]
                local_linear.apply_update(mu, cells, j, parameters.alpha_actor * change)
                log_scale = log_scales[j] + NOISE_RATE * w * (((action - mu_b) / sigma_b) ** 2 - 1)
                log_scales[j] = min(max(log_scale, MIN_LOG_SCALE), 0.0)
