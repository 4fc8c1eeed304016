"""A sequential test, on paired episodes, of whether a student keeps its teacher's return."""

from collections.abc import Iterator

import numpy as np

from somrl.distillation.rollouts import EpisodeRunner, LabelledEpisode, Student

# Limits for the loss of return, in the unit of `compute_losses`, and for that of the success rate.
MAX_MEAN_LOSSES, MAX_PLAUSIBLE_LOSSES = np.array([0.015, 0.01]), np.array([0.03, 0.02])
# In standard errors. The test is repeated after every pair, so an early pass needs strong evidence.
ACCEPTANCE_ERRORS, REJECTION_ERRORS = 3.0, 1.0
UNIT_FACTOR, NOISE_FACTOR = 4, 3
MIN_EPISODES = 3
MIN_CONFIRMATION_STEPS = 2_000  # they become the policy's sample of states
# A confirmation has so many episodes, unless the teacher takes the number of steps in fewer.
SHORTEST_CONFIRMATION, LONGEST_CONFIRMATION = (60, 60_000), (2_000, 200_000)


class PairedComparison:
    """Episodes of the teacher and of one student, in pairs with the same seed.

    Args:
        random_return: The mean return of random play.
        can_terminate: Whether bad actions can end an episode. The standard error of the return then
            allows for one such failure that has not occurred yet.
    """

    def __init__(self, random_return: float, can_terminate: bool) -> None:
        self.random_return, self._can_terminate = random_return, can_terminate
        self.teacher_episodes: list[LabelledEpisode] = []
        self.student_episodes: list[LabelledEpisode] = []
        self.keeps_return = False
        self._outcomes = np.zeros((2, 2, LONGEST_CONFIRMATION[0]))
        self._teacher_step_count = 0

    @property
    def outcomes(self) -> np.ndarray:
        """Shape (2, 2, episodes): the teacher's and the student's returns and success flags."""
        return self._outcomes[..., : len(self.student_episodes)]

    def run(
        self, runner: EpisodeRunner, student: Student, seeds: Iterator[int], min_steps: int | None
    ) -> None:
        """Run episodes until `keeps_return` is decided.

        Args:
            runner: Runs the episodes.
            student: The policy to test.
            seeds: Yields the seed of each pair of episodes.
            min_steps: The steps before which the student is not rejected. With None, a rejection
                needs as much evidence as a confirmation.
        """
        first_step = runner.step_count
        while True:
            self._run_pair(runner, student, next(seeds))
            if len(self.student_episodes) < MIN_EPISODES:
                continue
            losses, errors = self.compute_losses()
            is_long_enough = self._has_reached(*SHORTEST_CONFIRMATION)
            is_long_enough &= self._teacher_step_count >= MIN_CONFIRMATION_STEPS
            self.keeps_return = bool((losses <= MAX_MEAN_LOSSES).all())
            if self.keeps_return:
                is_certain = (losses + ACCEPTANCE_ERRORS * errors <= MAX_PLAUSIBLE_LOSSES).all()
            elif min_steps is None:
                is_certain = (losses - ACCEPTANCE_ERRORS * errors > MAX_MEAN_LOSSES).any()
            else:
                is_certain = (losses - REJECTION_ERRORS * errors > MAX_MEAN_LOSSES).any()
                is_long_enough = runner.step_count - first_step >= min_steps
            if (is_certain and is_long_enough) or self._has_reached(*LONGEST_CONFIRMATION):
                return

    def compute_losses(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean losses of return and of success rate, and their standard errors.

        The unit of return is the teacher's gain over random play. Where random play is disastrous,
        that would hide a large loss, so the unit shrinks towards a multiple of the teacher's
        return. It grows where the longest confirmation could not resolve `MAX_MEAN_LOSSES`.
        """
        teacher, student = self.outcomes
        losses, gain = teacher - student, teacher[0].mean() - self.random_return
        magnitude = abs(teacher[0].mean()) + teacher[0].std()
        unit = min(gain, max(UNIT_FACTOR * magnitude, gain / UNIT_FACTOR))
        losses[0] /= max(unit, NOISE_FACTOR * losses[0].std(), 1e-100)
        count, unseen_failures = losses.shape[1], np.array([self._can_terminate, teacher[1].any()])
        return losses.mean(axis=1), np.sqrt(
            (losses.var(axis=1, ddof=1) + unseen_failures / count) / count
        )

    def compute_score(self) -> float | None:
        """Return the student's return, from 0 for random play to 1 for a teacher that beats it."""
        teacher_gain, student_gain = self.outcomes[:, 0].mean(axis=1) - self.random_return
        return float(student_gain / teacher_gain) if teacher_gain > 0 else None

    def _run_pair(self, runner: EpisodeRunner, student: Student, seed: int) -> None:
        pair = runner.run(None, seed), runner.run(student, seed)
        outcomes = [(episode.episode_return, bool(episode.is_success)) for episode in pair]
        self._outcomes[..., len(self.student_episodes)] = outcomes
        self.teacher_episodes.append(pair[0])
        self.student_episodes.append(pair[1])
        self._teacher_step_count += pair[0].length

    def _has_reached(self, episode_count: int, step_count: int) -> bool:
        return len(self.student_episodes) >= episode_count or self._teacher_step_count >= step_count
