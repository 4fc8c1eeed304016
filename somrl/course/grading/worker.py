"""The student's process: an IPython shell that answers pickled requests with lines of JSON."""

import json
import os
import pickle
import sys
import traceback
from typing import Any
lazy import resource

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from somrl.course.exercise import Exercise, Outcome, patch_answers

MAX_MEMORY_BYTES = 2 * 2**30
# Output is discarded, and `!pip install` must not change the teacher's packages.
DISABLED_METHODS = "system", "enable_gui", "showtraceback", "showsyntaxerror"


class Worker:
    """Runs a notebook's statements, and then its answers."""

    def __init__(self) -> None:
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.shell.ast_node_interactivity = "none"
        self.shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        for name in DISABLED_METHODS:
            setattr(self.shell, name, lambda *args, **kwargs: None)
        self.answers: dict[str, Any] = {}

    def run_code(self, code: str, exercise_names: list[str]) -> str:
        """Run `code`, and return the exception that it raised as text, or ""."""
        result, namespace = self.shell.run_cell(code), self.shell.user_ns
        # Keep each answer, in case a later `winner = winner(prototypes, x)` rebinds its name.
        functions = (name for name in exercise_names if callable(namespace.get(name)))
        self.answers |= {name: namespace[name] for name in functions}
        error = result.error_before_exec or result.error_in_exec
        return "".join(traceback.format_exception_only(error)).strip()[:250] if error else ""

    def run_cases(self, exercise: Exercise, references: dict[str, Any]) -> list[Outcome]:
        """Run the answer to `exercise`, with `references` in place of other answers."""
        self.shell.user_ns.update(self.answers)
        with patch_answers(self.shell.user_ns, references):
            return exercise.run_cases(self.answers.get(exercise.name))


def serve_requests() -> None:
    """Call the `Worker` method that each request names, until the process is killed."""
    worker = Worker()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    for descriptor in range(3):  # so that `input` and `print` leave the pipes alone
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    while True:
        method, *arguments = pickle.load(requests)
        replies.write(json.dumps(getattr(worker, method)(*arguments)) + "\n")
        replies.flush()
