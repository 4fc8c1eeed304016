"""A disposable process that runs one student's code. Only pipes connect it to the grader."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BufferedReader, FileIO
from subprocess import PIPE
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import cloudpickle
import psutil

from somrl.course.grading.sandbox import list_import_paths

START_TIMEOUT_SECONDS = 120
POLL_SECONDS = 0.1
WALL_TIME_FACTOR = 10  # a process that sleeps uses no CPU time, so it needs a second limit
MAX_REPLY_BYTES = 16 * 2**20
WORKER_CODE = "from somrl.course.grading.worker import serve_requests; serve_requests()"
# Prefixes of the variables that enter the sandbox. The others may hold the teacher's credentials.
INHERITED_VARIABLES = "PATH", "LANG", "LC_", "LD_LIBRARY_PATH", "OPENBLAS_", "PYTHON"
ENV_VARIABLES = {
    "MPLBACKEND": "Agg",
    "MPL_IGNORE_SYSTEM_FONTS": "1",  # each sandbox would index them again
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONIOENCODING": "utf-8",
}


class ProcessError(Exception):
    """The process timed out, exited or sent an invalid reply, and cannot be used again."""


@dataclass
class StudentProcess:
    """A running `Worker`."""

    process: psutil.Popen

    def set_timeout(self, seconds: float) -> None:
        """Allow the requests that follow `seconds` of CPU time in all."""
        self._timeout = seconds
        self._cpu_deadline = self._measure_cpu_time() + seconds
        self._wall_seconds = 0.0

    def call_worker(self, method: str, *arguments: Any) -> Any:
        """Return the result of a `Worker` method: JSON, which the student's code can forge."""
        request, replies = cloudpickle.dumps((method, *arguments)), []

        def exchange_messages() -> None:
            with suppress(OSError, ValueError):
                self.process.stdin.write(request)
                pipe = BufferedReader(FileIO(self.process.stdout.fileno(), closefd=False))
                replies.append(pipe.readline(MAX_REPLY_BYTES))

        thread = Thread(target=exchange_messages, daemon=True)  # pipes have no portable timeout
        thread.start()
        thread.join(POLL_SECONDS)
        while thread.is_alive():
            if self._measure_cpu_time() > self._cpu_deadline:
                raise ProcessError(f"timed out after {self._timeout:g} s of CPU time")
            self._wall_seconds += 0 if self._is_runnable() else POLL_SECONDS
            if self._wall_seconds > (seconds := WALL_TIME_FACTOR * self._timeout):
                raise ProcessError(f"timed out after {seconds:g} s of wall time")
            thread.join(POLL_SECONDS)
        if not any(replies):
            raise ProcessError("terminated Python")
        try:
            return json.loads(replies[0])
        except ValueError, RecursionError:
            raise ProcessError("sent an invalid reply") from None

    def kill_tree(self) -> None:
        """Kill the process and its descendants."""
        for process in self._list_processes():
            with suppress(psutil.Error):
                process.kill()

    def _list_processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def _is_runnable(self) -> bool:
        """Whether it is using or awaiting a CPU. Only Linux reports that reliably."""
        with suppress(psutil.Error):
            statuses = (process.status() for process in self._list_processes())
            return sys.platform == "linux" and psutil.STATUS_RUNNING in statuses
        return False

    def _measure_cpu_time(self) -> float:
        seconds = 0.0
        for process in self._list_processes():
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])  # with those of finished children
        return seconds


@contextmanager
def start_process(sandbox_command: list[str]) -> Iterator[StudentProcess]:
    """Start a worker under `sandbox_command`, which may be empty, and kill it on exit."""
    names = (n for n in os.environ if not sandbox_command or n.startswith(INHERITED_VARIABLES))
    env = {name: os.environ[name] for name in names} | ENV_VARIABLES
    env["PYTHONPATH"] = os.pathsep.join(map(str, list_import_paths()))
    command = [*sandbox_command, sys.executable, "-P", "-c", WORKER_CODE]
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        env["IPYTHONDIR"] = directory
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, "bufsize": 0}
        with psutil.Popen(command, cwd=directory, env=env, **pipes) as process:
            student = StudentProcess(process)
            try:
                _wait_until_ready(student)
                yield student
            finally:
                student.kill_tree()


def _wait_until_ready(student: StudentProcess) -> None:
    student.set_timeout(START_TIMEOUT_SECONDS)
    try:
        student.call_worker("run_code", "", [])
    except ProcessError:
        student.kill_tree()
        output = student.process.stderr.read().decode(errors="replace")
        raise OSError(f"the process for students' code did not start: {output[-500:]}") from None
