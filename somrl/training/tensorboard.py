"""TensorBoard logs under Stable-Baselines3's tags, so that both libraries show on one chart."""

import os
import time
from collections import deque
from pathlib import Path
from statistics import fmean
from typing import override

lazy from tensorboardX import SummaryWriter  # type: ignore[import-untyped]
lazy from tensorboardX.proto.event_pb2 import Event, SessionLog  # type: ignore[import-untyped]

from somrl.common.optional_dependencies import require_module
from somrl.tabular.transitions import Episode
from somrl.training.callbacks import Callback
from somrl.training.evaluation import Evaluation, PeriodicEvaluation
from somrl.training.learner import Learner

WINDOW_SIZE = 100  # episodes in a mean, as in Stable-Baselines3
POINTS_PER_CALL = 200  # of `learn`


class TensorBoard(Callback[Learner]):
    """Log training to TensorBoard, under Stable-Baselines3's tags.

    The tags are `rollout/ep_rew_mean`, `rollout/ep_len_mean`, `rollout/exploration_rate` and
    `time/fps`. It needs the `tensorboard` extra.

    Args:
        folder: The directory of the event files.
        checks: A callback of the same `learn` call, whose results are logged under `eval/`.
    """

    def __init__(self, folder: str | os.PathLike, checks: PeriodicEvaluation | None = None) -> None:
        require_module("tensorboardX", "tensorboard")
        self._directory, self._periodic_evaluation = Path(folder), checks
        self._episodes: deque[Episode] = deque(maxlen=WINDOW_SIZE)

    @property
    def _history(self) -> list[tuple[int, float, Evaluation]]:
        return self._periodic_evaluation.history if self._periodic_evaluation else []

    @override
    def on_start(self, agent: Learner, steps: int) -> None:
        self.every = max(steps // POINTS_PER_CALL, 1)
        self._logged_step, self._logged_evaluation_count = agent.steps, len(self._history)
        self._writer = self._open_writer()
        # A START event discards the points from its step on, which a killed run leaves beyond its
        # checkpoint. TensorBoard ignores a directory's first START event, so write two.
        start = Event(step=agent.steps + 1, session_log=SessionLog(status=SessionLog.START))
        for _ in range(2):
            self._writer.file_writer.add_event(start)

    @override
    def on_episode(self, agent: Learner, episode: Episode) -> None:
        self._episodes.append(episode)

    @override
    def on_step(self, agent: Learner) -> None:
        scalars = {"rollout/exploration_rate": agent.exploration}
        scalars["time/fps"] = agent.steps / agent.seconds
        if self._episodes:
            scalars["rollout/ep_rew_mean"] = fmean(episode.reward for episode in self._episodes)
            scalars["rollout/ep_len_mean"] = fmean(episode.length for episode in self._episodes)
        for tag, value in scalars.items() if agent.steps > self._logged_step else ():
            self._writer.add_scalar(tag, value, agent.steps)
        for steps, _, result in self._history[self._logged_evaluation_count :]:
            _write_evaluation(self._writer, result, steps)
        self._logged_step, self._logged_evaluation_count = agent.steps, len(self._history)

    @override
    def on_end(self, agent: Learner) -> None:
        with self._writer:
            if agent.steps:
                self.on_step(agent)

    def add_evaluation(self, result: Evaluation, steps: int) -> None:
        """Log an evaluation that was made outside training, at the step count `steps`."""
        with self._open_writer() as writer:
            _write_evaluation(writer, result, steps)

    def _open_writer(self) -> SummaryWriter:
        suffix = f".{time.time_ns()}"  # or two files of the same second would have the same name
        return SummaryWriter(str(self._directory), flush_secs=2, filename_suffix=suffix)


def _write_evaluation(writer: SummaryWriter, result: Evaluation, steps: int) -> None:
    writer.add_scalar("eval/mean_reward", result.mean_return, steps)
    writer.add_scalar("eval/mean_ep_length", result.lengths.mean(), steps)
    if result.success_rate is not None:
        writer.add_scalar("eval/success_rate", result.success_rate, steps)
