"""Results are equal on every backend, and no run is lost when a process dies."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from distributed import Client

import somrl

CONTENDERS = ["replay-q", "custom_components:FaultyAgent+custom_components:SignQuantiser"]
LIBRARY_SOURCE = """
import gymnasium as gym
from custom_components import Corridor
gym.register("Custom-v0", Corridor, max_episode_steps=5, kwargs={{"reward_scale": {reward_scale}}})
"""
PROJECT = {
    "custom/__init__.py": "",
    "custom/at_import.txt": "2",
    "custom/levels/1.txt": "1",
    "custom/task.py": """
from pathlib import Path
import gymnasium as gym
from custom_components import Corridor

REWARD_SCALE = float(Path(__file__).with_name("at_import.txt").read_text())

class Custom(Corridor):
    def step(self, action):
        level = Path(__file__).parent / "levels" / f"{1}.txt"
        self.reward_scale = REWARD_SCALE * float(level.read_text())
        return super().step(action)

gym.register("Custom-v0", Custom, max_episode_steps=5)
""",
}


def get_returns(comparison):
    return [
        (result["returns"], [check["mean_return"] for check in result["checks"]])
        for scores in comparison.scores
        for result in scores.results
    ]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cluster:
    """A scheduler and a worker on loopback, in a directory that holds none of the user's files."""

    def __init__(self, directory):
        self.directory, self.processes = directory, {}
        (directory / "dist-packages").mkdir()
        (directory / "dist-packages/installed_env.py").write_text(
            LIBRARY_SOURCE.format(reward_scale=0)
        )

    def start(self, role, *options):
        if role in self.processes:
            return
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        path = os.pathsep.join(
            map(str, [self.directory / "dist-packages", Path(somrl.__file__).parents[1]])
        )
        self.processes[role] = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "dask",
                role,
                *options,
                *loopback,
                "--scheduler-file",
                "scheduler.json",
            ],
            cwd=self.directory,
            env=os.environ
            | {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0", "PYTHONPATH": path},
            start_new_session=True,
        )

    def kill(self, role):
        process = self.processes.pop(role)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    @property
    def address(self):
        self.start("scheduler", "--port", "0")
        self.start("worker", "--nthreads", "2", "--local-directory", self.directory)
        file = self.directory / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        return json.loads(file.read_text())["address"]

    @property
    def uploads(self):
        return list(self.directory.glob("*/worker-*/somrl-*"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    for role in list(cluster.processes):
        cluster.kill(role)


@pytest.fixture
def scheduler_address(cluster):
    return cluster.address


@contextmanager
def start_command(experiment, directory, *options):
    """`somrl compare` in a process of its own, which is killed at the end."""
    (directory / "config.json").write_text(experiment.to_json())
    line = [
        sys.executable,
        "-m",
        "somrl",
        "compare",
        directory / "config.json",
        "--out",
        directory / "out",
    ]
    with subprocess.Popen([*line, *options], cwd=Path(__file__).parents[1] / "user") as driver:
        try:
            yield driver
        finally:
            driver.kill()


def test_serial_parallel_and_dask_results_are_equal(
    run_comparison, scheduler_address, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("data/reward_scale").write_text("3")
    environment = {
        "id": "custom_components:Corridor-v0",
        "args": {"reward_scale_file": "data/reward_scale"},
    }
    settings = {"environments": [environment], "contenders": CONTENDERS}
    serial = get_returns(run_comparison("serial", **settings))
    assert len({str(returns) for returns in serial}) > 2
    assert get_returns(run_comparison("parallel", jobs=2, **settings)) == serial
    assert get_returns(run_comparison("dask", scheduler=scheduler_address, **settings)) == serial
    assert len(list(tmp_path.glob("dask/runs/*/*/*/monitor.csv"))) == 6


def test_local_backend_restores_warning_filters(run_comparison):
    run_comparison()
    assert "A worker stopped" not in str(warnings.filters)


@pytest.mark.parametrize("backend_option", ["jobs", "scheduler"])
def test_backend_retries_run_after_worker_crash(
    run_comparison, make_faulty_contender, backend_option, request, tmp_path
):
    options = {
        backend_option: 2
        if backend_option == "jobs"
        else request.getfixturevalue("scheduler_address")
    }
    survived = run_comparison(contenders=[make_faulty_contender("crash once")], **options)
    assert not (tmp_path / "fault.active").exists()
    assert not survived.failed
    assert get_returns(survived) == get_returns(
        run_comparison("reference", contenders=[make_faulty_contender("")])
    )


@pytest.mark.parametrize("backend_option", ["jobs", "scheduler"])
def test_backend_fails_only_run_that_always_crashes_worker(
    run_comparison, make_faulty_contender, backend_option, request
):
    options = {
        backend_option: 2
        if backend_option == "jobs"
        else request.getfixturevalue("scheduler_address")
    }
    comparison = run_comparison(contenders=[make_faulty_contender("crash")], **options)
    assert [row["seed"] for row in comparison.failed] == [1]
    assert len(comparison.scores[0].returns) == 2


def test_killed_command_releases_directory_and_workers(
    run_comparison, make_experiment, make_faulty_contender, tmp_path
):
    with start_command(
        make_experiment(contenders=[make_faulty_contender("hang")]), tmp_path, "--jobs", "2"
    ) as driver:
        wait_until(lambda: len(list(tmp_path.glob("out/runs/*/*/*/result.json"))) == 2)
        wait_until(lambda: (tmp_path / "fault.active").read_text().isdigit())
        children = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
        assert int((tmp_path / "fault.active").read_text()) in children
        with pytest.raises(BlockingIOError, match="in use by another"):
            run_comparison(environments=["Unknown-v0"])  # before the experiment is resolved
    wait_until(lambda: not any(map(is_running, children)))
    resumed = run_comparison(contenders=[make_faulty_contender("")])
    assert resumed.ran == 1
    assert get_returns(resumed) == get_returns(
        run_comparison("reference", contenders=[make_faulty_contender("")])
    )


def test_dask_backend_uploads_and_removes_data_files(
    run_comparison, write_project, scheduler_address, cluster
):
    rule = [{"label": "rule", "agent": lambda observation: int(observation[0] > 0)}]
    settings = {"environments": ["custom.task:Custom-v0"], "contenders": rule, "seeds": 1}
    write_project(PROJECT)
    first = run_comparison("first", scheduler=scheduler_address, **settings)
    write_project({"custom/levels/1.txt": "10"})
    second = run_comparison("second", scheduler=scheduler_address, **settings)
    assert not first.failed
    assert get_returns(second) == get_returns(run_comparison("local", **settings))
    assert second.runs[0]["mean_return"] == pytest.approx(10 * first.runs[0]["mean_return"])

    def find_leftovers():
        return [name for name in [*sys.path, *sys.modules] if "/somrl-" in name or name == "custom"]

    with Client(scheduler_address, set_as_default=False) as client:
        assert list(client.run(find_leftovers).values()) == [[]]
        assert not cluster.uploads


def test_dask_backend_does_not_upload_installed_modules(
    run_comparison, write_project, scheduler_address, monkeypatch
):
    write_project({"lib/dist-packages/installed_env.py": LIBRARY_SOURCE.format(reward_scale=1)})
    monkeypatch.syspath_prepend(Path("lib/dist-packages").resolve())
    settings = {
        "environments": ["installed_env:Custom-v0"],
        "contenders": ["custom_components:select_by_sign"],
        "seeds": 1,
    }
    assert run_comparison("local", **settings).runs[0]["mean_return"] > 0
    assert (
        run_comparison(scheduler=scheduler_address, **settings).runs[0]["mean_return"] == 0
    )  # by the worker's own copy


def test_killed_command_leaves_no_files_on_cluster(
    run_comparison, make_experiment, make_faulty_contender, cluster, tmp_path
):
    long_experiment = make_experiment(
        contenders=[make_faulty_contender("slow")], seeds=[1], steps=10**7, check_every=10
    )
    with start_command(long_experiment, tmp_path, "--scheduler", cluster.address):
        wait_until(lambda: (tmp_path / "fault.active").read_text() == "running")
        assert cluster.uploads
    wait_until(lambda: not cluster.uploads)
    assert not run_comparison(
        "next", scheduler=cluster.address, seeds=1
    ).failed  # so the long run ended


def test_dask_backend_times_out_without_workers(
    run_comparison, make_faulty_contender, cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr("somrl.experiments.execution.dask_backend.NO_WORKER_TIMEOUT_SECONDS", 2)
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(
            run_comparison,
            contenders=[make_faulty_contender("hang")],
            seeds=[1, 2],
            scheduler=cluster.address,
        )
        try:
            wait_until(lambda: (tmp_path / "fault.active").read_text().isdigit())
        finally:
            cluster.kill("worker")
        with pytest.raises(ConnectionError, match="no worker for 2 seconds"):
            outcome.result(60)
