"""The assignments, their checks and their grading. docs/teaching.md is the manual."""

from somrl.course.self_check import check

__all__ = ["check"]
