"""Callbacks that monitor or stop training."""

import math
from collections.abc import Callable
from typing import Any, override

from somrl.tabular.transitions import Episode


class Callback[AgentT = Any]:
    """Base class of training callbacks. Override any of its methods.

    Returning `False` from `on_step` or `on_episode` stops training. The time spent in callbacks is
    not counted in `agent.seconds`.

    Attributes:
        every: The number of steps between calls of `on_step`.
    """

    every = 1

    def next_call(self, steps: int) -> float:
        """Schedule the next call of `on_step`.

        Args:
            steps: The agent's current step count.

        Returns:
            The next multiple of `every`, or infinity if `on_step` is not overridden.
        """
        if getattr(self.on_step, "__func__", None) is Callback.on_step:
            return math.inf
        return (steps // self.every + 1) * self.every

    def on_start(self, agent: AgentT, steps: int) -> None:
        """Run at the start of each `learn` call.

        Args:
            agent: The agent in training.
            steps: The number of steps that this call will take.
        """

    def on_step(self, agent: AgentT) -> bool | None:
        """Run when the step count reaches the result of `next_call`.

        Args:
            agent: The agent in training.

        Returns:
            `False` to stop training.
        """

    def on_episode(self, agent: AgentT, episode: Episode) -> bool | None:
        """Run at the end of each episode.

        Args:
            agent: The agent in training.
            episode: The episode's return, as `reward`, and its `length`.

        Returns:
            `False` to stop training.
        """

    def on_end(self, agent: AgentT) -> None:
        """Run at the end of each `learn` call, even after an exception.

        Args:
            agent: The agent in training.
        """


class Every[AgentT = Any](Callback[AgentT]):
    """Call a function at a fixed interval of steps.

    Args:
        steps: The number of steps between calls.
        function: Called as `function(agent)`. It can return `False` to stop training.

    Raises:
        ValueError: If `steps` is less than 1.
    """

    def __init__(self, steps: int, function: Callable[[AgentT], Any]) -> None:
        if steps < 1:
            raise ValueError(f"steps={steps} is not valid: it must be at least 1")
        self.every, self.function = steps, function

    @override
    def on_step(self, agent: AgentT) -> bool | None:
        return self.function(agent)


type CallbackLike[AgentT = Any] = Callback[AgentT] | Callable[[AgentT], object]
