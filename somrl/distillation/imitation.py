"""Distil an agent on its stored states, with no environment to compare returns in."""

from collections.abc import Iterator

import numpy as np

from somrl.agents import BasePolicy, TablePolicy
from somrl.agents.distillation_report import ImitationReport
from somrl.distillation.fitting import fit_rules
from somrl.distillation.sampling import Samples, resample_by_rarity
from somrl.distillation.sizes import (
    UPDATE_COUNTS,
    MapShape,
    count_parameters,
    estimate_flash,
    list_shapes,
    make_size_error,
)
from somrl.distillation.student import StudentFactory, fit_mask_classifier, record_visits
from somrl.offline.placeholder_env import PlaceholderEnv
from somrl.offline.report import compute_agreement
from somrl.training.env_context import Task

TEST_FRACTION = 0.2
MIN_STATES = 50
SUFFICIENT_AGREEMENT = 0.98
AGREEMENT_TOLERANCE = 0.01  # below the best size's


def distil_stored_states(
    teacher: object,
    shape: int | tuple[int, ...] | None,
    has_slopes: bool,
    max_bytes: int | None,
    rng: np.random.Generator,
) -> TablePolicy:
    """Return the smallest map that agrees with `teacher` on unseen states about as well as any."""
    encoder = teacher.task.indexer if isinstance(teacher, BasePolicy) else None
    if not (
        isinstance(teacher, BasePolicy) and encoder and encoder.reservoir.row_count >= MIN_STATES
    ):
        raise TypeError(
            f"env is required, unless teacher is a trained agent on maps: got {teacher!r}"
        )
    task = Task.from_saved(teacher.task.to_saved())
    task.attach(PlaceholderEnv(task.observation_space, task.action_space))
    factory = StudentFactory(teacher, task.env, teacher.task)  # type: ignore[arg-type]
    states = task.encode_features(rng.permutation(encoder.reservoir.states))
    masks = teacher.predict_mask(states)
    actions = factory.actions.encode(teacher.select_actions(states, True))
    samples = Samples(states.features, actions, None if masks.all() else masks)
    students: list[tuple[float, TablePolicy]] = []
    for student in _fit_students(
        factory, samples, list_shapes(factory, has_slopes, shape), has_slopes, rng
    ):
        report = student.distillation
        assert isinstance(report, ImitationReport)
        if max_bytes and (size := report.flash_bytes or 0) > max_bytes:
            if not students:
                raise make_size_error(max_bytes, report.shape, size)
            break
        students.append((report.agreement, student))
        if report.agreement >= SUFFICIENT_AGREEMENT:
            return student
    threshold = max(agreement for agreement, _ in students) - AGREEMENT_TOLERANCE
    return next(student for agreement, student in students if agreement >= threshold)


def _fit_students(
    factory: StudentFactory,
    samples: Samples,
    shapes: list[MapShape],
    has_slopes: bool,
    rng: np.random.Generator,
) -> Iterator[TablePolicy]:
    rows = np.arange(len(samples.features))
    test, train = map(samples.select_rows, np.split(rows, [int(TEST_FRACTION * len(rows))]))
    train, rules, classifier = resample_by_rarity(train, rng), None, fit_mask_classifier(samples)
    for shape in shapes:
        update_count = int(np.clip(count_parameters(factory, has_slopes, shape), *UPDATE_COUNTS))
        rules = fit_rules(train, shape, factory.output_count, has_slopes, rules, update_count, rng)
        student = factory.build_policy(rules)
        student.mask_classifier = classifier
        record_visits(student, samples)
        actions = student.select_actions(student.task.encode_features(test.features), True)
        agreement = compute_agreement(factory.actions.encode(actions), test.actions)
        student.distillation = ImitationReport(
            agreement, len(actions), rules.shape, estimate_flash(student)
        )
        yield student
