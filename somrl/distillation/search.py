"""Find the smallest map that keeps a teacher's return, by DAgger (Ross et al. 2011)."""

import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from math import inf

import gymnasium as gym
import numpy as np

from somrl.agents import TablePolicy
from somrl.agents.distillation_report import DistillationReport
from somrl.common.settings import Count, Seed, Shape, validate_value
from somrl.distillation.arrangement import arrange_units
from somrl.distillation.comparison import MIN_EPISODES, PairedComparison
from somrl.distillation.fitting import fit_rules
from somrl.distillation.imitation import distil_stored_states
from somrl.distillation.rollouts import EpisodeRunner, LabelledEpisode, Student
from somrl.distillation.sampling import (
    Samples,
    concatenate_samples,
    merge_samples,
    resample_by_rarity,
)
from somrl.distillation.sizes import (
    SHAPES,
    UPDATE_COUNTS,
    MapShape,
    count_parameters,
    estimate_flash,
    list_shapes,
    make_size_error,
)
from somrl.distillation.student import (
    StudentFactory,
    fit_mask_classifier,
    record_visits,
    select_action,
)
from somrl.explainability.unit_rules import UnitRules
from somrl.exporters.footprint import estimate_footprint
from somrl.tabular.mask_classifier import MaskClassifier
from somrl.training.history import add_feature_wrapper
from somrl.training.inference import PolicyLike, evaluation_mode, make_policy_function
from somrl.training.normalisation import read_statistics, use_statistics
from somrl.training.progress import make_progress_bar

MAX_RETRY_STEPS = 200_000  # after so many, more states help less than more units
MAX_STEPS = 1_000_000  # after so many, the next round is the last
# A round fits a student and compares it with the teacher. Its size grows with the parameter count.
ROUND_STEPS, STEPS_PER_PARAMETER = (4_000, 30_000), 20
START_COUNT, START_STEPS = 40, 50  # long episodes alone would show too few initial states
# A shape gets another round while its loss is below these limits. The last shape gets them all.
ROUND_LOSS_LIMITS, LAST_SHAPE_ROUNDS = (0.5, 0.1, -inf), 6
NOTICE = (
    "Distilling will step the environment with the teacher, random actions and imperfect students: "
    f"typically 20,000 to 400,000 steps, and about {MAX_STEPS:,} on a hard task."
)


def distil_policy(
    teacher: PolicyLike,
    env: gym.Env | None = None,
    *,
    shape: int | tuple[int, ...] | None = None,
    slopes: bool = True,
    max_bytes: int | None = None,
    seed: int | None = None,
) -> TablePolicy:
    """Distil a policy into the smallest single map that keeps its return.

    This steps `env` with the teacher, random actions and imperfect students, after a notice on
    standard error. If no map keeps the return, it warns and returns the largest that it tried.

    Args:
        teacher: An object with Stable-Baselines3's `predict`, or a function of the observation.
        env: A single environment, as for `evaluate`. Without one, `teacher` must be an agent on
            maps, and the map only imitates it on its stored states, such as those of a log.
        shape: The rows and columns of the map, or the length of a single row. By default, the
            smallest that keeps the return.
        slopes: Whether a unit holds a linear rule. Otherwise it holds one action.
        max_bytes: The limit on the flash memory that the policy's C export needs.
        seed: Seed of the episodes and the fits. By default, a random one.

    Returns:
        The greedy policy, with a somrl teacher's `history_length` and `observation_keys`. Its
        `distillation` has both returns, or with no `env` the agreement, and its `rules` the map.

    Raises:
        TypeError: If `env` is not a single Gymnasium environment, or `teacher` is not a policy.
        ValueError: If an argument is out of range, no map is within `max_bytes`, or the spaces of
            `env` are not the teacher's.
    """
    shape = validate_value("shape", shape, Shape | None)
    slopes = validate_value("slopes", slopes, bool)
    max_bytes = validate_value("max_bytes", max_bytes, Count | None)
    rng = np.random.default_rng(validate_value("seed", seed, Seed))
    if env is None:
        return distil_stored_states(teacher, shape, slopes, max_bytes, rng)
    if not isinstance(env, gym.Env):
        raise TypeError(f"env must be one environment from gym.make, got {env!r}")
    if not (hasattr(teacher, "predict") or callable(teacher)):
        raise TypeError(f"teacher must have `predict` or be a function, got {teacher!r}")
    env = add_feature_wrapper(teacher, env)
    factory = StudentFactory(teacher, env)
    runner = EpisodeRunner(make_policy_function(teacher, env), env, factory.layout, factory.actions)
    print(NOTICE, file=sys.stderr)
    with evaluation_mode(teacher, env), ExitStack() as stack:
        bar = stack.enter_context(make_progress_bar(show_elapsed=True))
        row = bar.add_task("Running the teacher", total=None)
        runner.on_episode = lambda: bar.update(row, completed=runner.step_count)
        search = MapSearch(runner, factory, slopes, rng)
        search.collect_teacher_episodes()
        # A teacher with no statistics of its own has now run under those of the environment.
        stack.enter_context(use_statistics(env, read_statistics(env)))
        search.measure_random_play()
        shapes = search.select_shapes(shape, max_bytes)
        search.run(shapes, lambda text: bar.update(row, description=text))
        policy = search.build_result(max_bytes)
    assert isinstance(policy.distillation, DistillationReport)
    if not policy.distillation.keeps_return:
        scope = "" if max_bytes is None else f" within max_bytes={max_bytes}"
        prefix = "" if shape else f"No map{scope} keeps the return, so this is the largest tried. "
        warnings.warn(f"{prefix}{policy.distillation}", stacklevel=2)
    return policy


class MapSearch:
    """Fits maps of increasing size to one growing set of labelled states."""

    _samples: Samples
    _rules: UnitRules | None = None
    comparison: PairedComparison

    def __init__(
        self,
        runner: EpisodeRunner,
        factory: StudentFactory,
        has_slopes: bool,
        rng: np.random.Generator,
    ) -> None:
        self._runner, self._factory, self._has_slopes, self._rng = runner, factory, has_slopes, rng
        self._seeds = (int(rng.integers(2**31)) for _ in count())
        self._mask_classifier: MaskClassifier | None = None

    def collect_teacher_episodes(self) -> None:
        episodes = self._run_episodes(None, self._count_round_steps(SHAPES[0]))
        self._samples = merge_samples(self._list_samples(episodes, None), self._rng)

    def measure_random_play(self) -> None:
        episodes = self._run_episodes(self._runner.make_random_student(self._rng), ROUND_STEPS[0])
        self._random_return = float(np.mean([episode.episode_return for episode in episodes]))
        self._can_terminate = any(episode.is_terminated for episode in episodes)

    def select_shapes(
        self, shape: int | tuple[int, ...] | None, max_bytes: int | None
    ) -> list[MapShape]:
        """Return the shapes to try, or raise `ValueError` if none is within `max_bytes`."""
        shapes = list_shapes(self._factory, self._has_slopes, shape)
        if max_bytes is None:
            return shapes
        self._mask_classifier = fit_mask_classifier(samples := self._samples)
        for index, candidate in enumerate(shapes):
            policy = self._factory.build_policy(self._fit_rules(samples, candidate, 2))
            policy.mask_classifier = self._mask_classifier
            record_visits(policy, samples)
            if (size := estimate_footprint(policy).flash_bytes) > max_bytes:
                if index:
                    return shapes[:index]
                raise make_size_error(max_bytes, candidate, size)
        return shapes

    def run(self, shapes: Sequence[MapShape], show_status: Callable[[str], None]) -> None:
        """Try `shapes` in order, until a student keeps the return."""
        status = ""
        for shape in shapes:
            for round_index in range(LAST_SHAPE_ROUNDS):
                show_status(f"Distilling {shape[0]} x {shape[1]}, round {round_index + 1}{status}")
                is_last_round = shape == shapes[-1] and round_index == LAST_SHAPE_ROUNDS - 1
                is_final = is_last_round or self._runner.step_count >= MAX_STEPS
                self._run_round(shape, is_final)
                if self.comparison.keeps_return or is_final:
                    return
                teacher_return, student_return = self.comparison.outcomes[:, 0].mean(axis=1)
                status = f", last return {student_return:.4g} of {teacher_return:.4g}"
                if shape != shapes[-1] and not self._should_retry_shape(round_index):
                    break

    def build_result(self, max_bytes: int | None) -> TablePolicy:
        """Return the last student, with its visits, mask classifier and report."""
        assert self._rules
        parts = [episode.samples for episode in self.comparison.student_episodes]
        policy = self._factory.build_policy(
            arrange_units(self._rules, [part.features for part in parts])
        )
        record_visits(policy, concatenate_samples(parts))
        policy.mask_classifier = fit_mask_classifier(self._samples)
        if max_bytes and (estimate_flash(policy) or 0) > max_bytes:
            policy.mask_classifier = self._mask_classifier  # the smaller one that was budgeted
        (teacher_return, teacher_rate), (student_return, student_rate) = (
            self.comparison.outcomes.mean(axis=2).tolist()
        )
        episodes = self.comparison.teacher_episodes + self.comparison.student_episodes
        has_success = any(episode.is_success is not None for episode in episodes)
        policy.distillation = DistillationReport(
            keeps_return=self.comparison.keeps_return,
            student_return=student_return,
            teacher_return=teacher_return,
            random_return=self._random_return,
            score=self.comparison.compute_score(),
            student_success_rate=student_rate if has_success else None,
            teacher_success_rate=teacher_rate if has_success else None,
            episodes=len(parts),
            shape=self._rules.shape,
            flash_bytes=estimate_flash(policy),
            steps=self._runner.step_count,
        )
        return policy

    def _should_retry_shape(self, round_index: int) -> bool:
        loss = self.comparison.compute_losses()[0].max()
        return loss < ROUND_LOSS_LIMITS[round_index] and self._runner.step_count < MAX_RETRY_STEPS

    def _fit_student(self, samples: Samples, shape: MapShape) -> Student:
        update_count = int(np.clip(self._count_parameters(shape), *UPDATE_COUNTS))
        self._rules = self._fit_rules(samples, shape, update_count)
        return partial(select_action, self._factory.build_policy(self._rules))

    def _run_round(self, shape: MapShape, is_final: bool) -> None:
        student = self._fit_student(resample_by_rarity(self._samples, self._rng), shape)
        self.comparison = comparison = PairedComparison(self._random_return, self._can_terminate)
        min_steps = None if is_final else self._count_round_steps(shape)
        comparison.run(self._runner, student, self._seeds, min_steps)
        parts = [self._samples, *(episode.samples for episode in comparison.student_episodes)]
        if not (comparison.keeps_return or is_final):
            parts += self._list_samples(comparison.teacher_episodes, student)
        self._samples = merge_samples(parts, self._rng)

    def _list_samples(
        self, episodes: list[LabelledEpisode], student: Student | None
    ) -> list[Samples]:
        """Return the samples of the teacher's `episodes`, and of further starts of `student`.

        The teacher's failures are left out, unless it always fails: they are not worth imitating.
        """
        starts = [
            self._runner.run(student, next(self._seeds), START_STEPS)
            for _ in range(len(episodes), START_COUNT)
        ]
        successes = [episode for episode in episodes if episode.is_success]
        return [episode.samples for episode in (successes or episodes) + starts]

    def _fit_rules(self, samples: Samples, shape: MapShape, update_count: int) -> UnitRules:
        output_count = self._factory.output_count
        return fit_rules(
            samples, shape, output_count, self._has_slopes, self._rules, update_count, self._rng
        )

    def _run_episodes(self, student: Student | None, step_count: int) -> list[LabelledEpisode]:
        episodes: list[LabelledEpisode] = []
        last_step = self._runner.step_count + step_count
        while self._runner.step_count < last_step or len(episodes) < MIN_EPISODES:
            episodes.append(self._runner.run(student, next(self._seeds)))
        return episodes

    def _count_round_steps(self, shape: MapShape) -> int:
        return int(np.clip(STEPS_PER_PARAMETER * self._count_parameters(shape), *ROUND_STEPS))

    def _count_parameters(self, shape: MapShape) -> int:
        return count_parameters(self._factory, self._has_slopes, shape)
