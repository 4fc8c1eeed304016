"""Runs trials on a Dask cluster, which shares no disk with the driver."""

import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path
from queue import Empty, SimpleQueue

from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps

from somrl.experiments.execution.dask_plugins import CleanupPlugin, UploadFilesPlugin, run_on_worker
from somrl.experiments.execution.dependencies import Dependencies
from somrl.experiments.execution.trial import Outcome, Trial

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 60.0  # enough for Dask's nanny process to restart a worker
POLL_SECONDS = 1.0


def run_on_cluster(trials: list[Trial], address: str) -> Generator[tuple[Trial, Outcome]]:
    """Yield each trial with its outcome, in order of completion. `address` is the scheduler's."""
    upload = UploadFilesPlugin(_collect_dependencies(trials))
    with Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
        if not client.nthreads():
            print(f"Waiting for a worker: start one with `dask worker {address}`", file=sys.stderr)
            client.wait_for_workers(1)
        client.register_plugin(CleanupPlugin(upload.name, client.id))
        client.register_plugin(upload)
        yield from _run_trials(client, upload.name, trials)
        client.unregister_worker_plugin(upload.name)


def _collect_dependencies(trials: list[Trial]) -> Dependencies:
    """Include modules that were imported dynamically from the directories of user modules."""
    by_entry = {id(trial.entry): trial.entry.dependencies for trial in trials}
    dependencies = reduce(or_, by_entry.values(), Dependencies())
    directories = {path.parent for path in dependencies.modules.values()}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and Path(file).parent in directories and not name.startswith("__"):
            dependencies.add_name(name)
    return dependencies


def _run_trials(
    client: Client, plugin: str, trials: list[Trial]
) -> Iterator[tuple[Trial, Outcome]]:
    completed: SimpleQueue[Future] = SimpleQueue()
    pending, retries = {}, []
    for trial in trials:
        future = client.submit(run_on_worker, plugin, dumps(trial), pure=False)
        future.add_done_callback(completed.put)
        pending[future] = trial
    while pending:
        future = _wait_for_future(client, completed)
        trial = pending.pop(future)
        try:
            outcome = future.result(NO_WORKER_TIMEOUT_SECONDS)  # its worker may have died since
        except (CancelledError, TimeoutError) as error:
            raise ConnectionError("lost the cluster: repeat the command to resume") from error
        except Exception as error:
            if isinstance(error, KilledWorker) and len(trials) > 1:
                retries.append(trial)  # Dask also fails the tasks that were queued on that worker
                continue
            outcome = Outcome.from_error(error)
        yield trial, outcome
    for trial in retries:
        yield from _run_trials(client, plugin, [trial])


def _wait_for_future(client: Client, completed: SimpleQueue[Future]) -> Future:
    last_worker_seen_at = time.monotonic()
    while time.monotonic() - last_worker_seen_at < NO_WORKER_TIMEOUT_SECONDS:
        with suppress(Empty):
            return completed.get(timeout=POLL_SECONDS)
        with suppress(OSError):
            if client.status == "running" and client.nthreads():
                last_worker_seen_at = time.monotonic()
    raise ConnectionError(
        f"the cluster has had no worker for {NO_WORKER_TIMEOUT_SECONDS:g} seconds. Finished runs "
        "are kept: start workers, and repeat the command to resume"
    )
