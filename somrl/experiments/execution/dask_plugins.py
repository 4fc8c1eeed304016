"""Dask plugins that upload a user's files to the workers, and remove them afterwards.

The scheduler imports this module, so the rest of somrl is imported lazily.
"""

import asyncio
import importlib
import pickle
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin, get_worker

lazy from somrl.experiments.execution.dependencies import Dependencies
lazy from somrl.experiments.execution.trial import TRIAL_LOCK, Outcome, run_trial

MAX_UPLOAD_BYTES = 256 * 2**20

_active_uploads: list[UploadFilesPlugin] = []  # at most one: that whose modules are importable


class UploadFilesPlugin(WorkerPlugin):
    """Writes the user's modules and data files on every worker, including any that join later.

    The files keep their paths relative to each other and to the working directory.
    """

    def __init__(self, dependencies: Dependencies) -> None:
        import_roots = {
            path.parents[name.count(".") + (path.stem == "__init__")]
            for name, path in dependencies.modules.items()
        }
        roots = [Path.cwd(), *import_roots]
        paths = {*dependencies.modules.values()}
        paths |= {path for path in dependencies.data_paths if any(map(path.is_relative_to, roots))}
        if (size := sum(path.stat().st_size for path in paths)) > MAX_UPLOAD_BYTES:
            limit = f"{MAX_UPLOAD_BYTES >> 20} MiB"
            raise ValueError(
                f"the files for the workers total {size:,} bytes; the limit is {limit}"
            )
        self.name = f"somrl-{uuid4().hex}"
        self.packages = {name.partition(".")[0] for name in dependencies.modules}
        self.working_directory, *self.import_roots = map(_strip_anchor, roots)
        self.files = {_strip_anchor(path): path.read_bytes() for path in paths}

    def setup(self, worker: Worker) -> None:
        self.directory = Path(worker.local_directory, self.name)
        (self.directory / self.working_directory).mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_bytes(content)

    def teardown(self, worker: Worker) -> None:
        if self in _active_uploads:
            self._deactivate_modules()
        shutil.rmtree(self.directory, ignore_errors=True)

    def activate_modules(self) -> None:
        """Make these modules importable, replacing another client's that may have equal names."""
        if self not in _active_uploads:
            for upload in list(_active_uploads):
                upload._deactivate_modules()
            self._unload_modules()
            _active_uploads.append(self)
            sys.path[:0] = [str(self.directory / root) for root in self.import_roots]
            importlib.invalidate_caches()

    def _deactivate_modules(self) -> None:
        _active_uploads.clear()
        sys.path[:] = [path for path in sys.path if not Path(path).is_relative_to(self.directory)]
        self._unload_modules()

    def _unload_modules(self) -> None:
        for name in list(sys.modules):
            if name.partition(".")[0] in self.packages:
                del sys.modules[name]


class CleanupPlugin(SchedulerPlugin):
    """Unregisters the upload plugin when the client disconnects, even if it was killed.

    Args:
        plugin_name: Name of the `UploadFilesPlugin` to unregister.
        client_id: ID of the Dask client that registered it.
    """

    def __init__(self, plugin_name: str, client_id: str) -> None:
        self.name = plugin_name
        self.client_id = client_id

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client_id:
            self._cleanup_task = asyncio.create_task(self._unregister_plugins(scheduler))

    async def _unregister_plugins(self, scheduler: Scheduler) -> None:
        with suppress(ValueError):  # the client has already unregistered it
            await scheduler.unregister_worker_plugin(None, self.name)
        scheduler.remove_plugin(self.name)


def run_on_worker(plugin_name: str, pickled_trial: bytes) -> Outcome:
    """Run a trial. It arrives pickled, because unpickling it may need the uploaded modules."""
    plugins: dict[str, Any] = get_worker().plugins
    with TRIAL_LOCK:
        upload = plugins[plugin_name]
        upload.activate_modules()
        with chdir(upload.directory / upload.working_directory):
            return run_trial(pickle.loads(pickled_trial), lambda: plugin_name not in plugins)


def _strip_anchor(path: Path) -> str:
    return path.relative_to(path.anchor).as_posix()
