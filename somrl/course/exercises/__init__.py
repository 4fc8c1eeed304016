"""Reference solutions, cases and known mistakes for each file in `assignments/`.

Each reference has the name and signature of the student's function, plus a `mistake` argument.
"""

from somrl.course.exercises import batch_rule, online_rule, q_learning, robot

ASSIGNMENTS = {
    "1_online_rule": online_rule.EXERCISES,
    "2_batch_rule": batch_rule.EXERCISES,
    "3_q_learning": q_learning.EXERCISES,
    "4_robot": robot.EXERCISES,
}
EXERCISES = {exercise.name: exercise for group in ASSIGNMENTS.values() for exercise in group}
