"""Worker processes, real kills and a real cluster: the numbers never change."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import psutil
import pytest
import tomli_w
import xarray as xr
from typer.testing import CliRunner

import markovshift as ms
from markovshift.cli.main import app
from markovshift.experiments.jobs import Job, Task
from markovshift.experiments.runner import started
from markovshift.experiments.workers import Workers

MODEL = """
import os, pathlib, signal, time
from sklearn.neighbors import KNeighborsRegressor

class Slow(KNeighborsRegressor):
    def fit(self, X, y):
        time.sleep(float(os.environ.get("PAUSE", 0)))
        return super().fit(X, y)

class Fatal(KNeighborsRegressor):
    def fit(self, X, y):
        if len(X) == 13:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y)
"""


@pytest.fixture
def path(spec, tmp_path):
    spec["repeats"] = 10
    spec["estimators"] = {"slow": {"kind": "slow_model:Slow"}}
    (tmp_path / "slow_model.py").write_text(MODEL)
    (tmp_path / "slow.toml").write_text(tomli_w.dumps(spec))
    return tmp_path / "slow.toml"


@pytest.fixture
def start(path):
    """Start the command in a process group of its own, and leave none of it running."""
    started = []

    def command(*options, spec=path, pause=0.1, **more):
        arguments = ["run", str(spec), "-o", str(path.parent), *options]
        started.append(
            subprocess.Popen(
                [sys.executable, "-c", "from markovshift.cli.main import main; main()", *arguments],
                env={**os.environ, "PAUSE": str(pause)},
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                **more,
            )
        )
        return started[-1]

    yield command
    for process in started:
        with process:
            process.kill()


def stored(folder):
    try:
        with closing(sqlite3.connect(f"file:{folder}/cells.sqlite?mode=ro", uri=True)) as store:
            return store.execute("SELECT count(*) FROM cells").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["kill", "ctrl-c"])
def test_an_interrupted_run_resumes(path, start, computed, how):
    process = start(
        "--jobs", "2", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), pause=0.5
    )
    wait_until(lambda: stored(path.parent) >= 4)
    workers = psutil.Process(process.pid).children()
    if how == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    _, errors = process.communicate()
    if how == "ctrl-c":
        assert (process.returncode, "the same command resumes" in errors) == (130, True)
    wait_until(lambda: not any(map(is_running, workers)))
    resumed, cells = computed(path)
    assert 0 < cells <= 36
    xr.testing.assert_identical(resumed, ms.run(path, n_jobs=1))


def test_a_killed_worker_loses_nothing(path, monkeypatch):
    expected = ms.run(path, n_jobs=1)
    monkeypatch.setenv("PAUSE", "0.06")
    earlier = psutil.Process().children()
    killed = []

    def kill_the_workers_once(done, total):
        if done and not killed:
            new = (child for child in psutil.Process().children() if child not in earlier)
            killed.extend(child for child in new if "popen_loky" in " ".join(child.cmdline()))
            for worker in killed:
                worker.kill()

    xr.testing.assert_identical(ms.run(path, n_jobs=2, progress=kill_the_workers_once), expected)
    assert len(killed) == 2


def command(path, *options):
    return CliRunner().invoke(app, ["run", str(path), "-o", str(path.parent), *options])


def test_a_cell_that_always_kills_its_worker_fails_alone(spec, path):
    spec["estimators"]["fatal"] = {"kind": "slow_model:Fatal"}
    spec.update(repeats=1, sweep={"n_source": [13, 20]})
    path.write_text(tomli_w.dumps(spec))
    done = command(path, "--jobs", "2")
    assert "its worker died twice" in done.stderr
    assert done.exit_code == 1
    result = xr.load_dataset(path.with_suffix(".nc"))
    assert result.risk.isnull().squeeze().values.tolist() == [[False, True], [False, False]]
    assert path.with_suffix(".png").exists()


def test_a_full_disk_keeps_the_finished_cells(spec, path, start, computed):
    path.write_text(tomli_w.dumps({**spec, "repeats": 100}))
    limit = 20_000  # bytes in any one file

    def shrink():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    ms.run({**spec, "estimators": {"nw": {"kind": "nadaraya-watson", "bandwidth": 1}}}, n_jobs=1)
    # Without a pause, a quick machine's first batch of cells could alone overflow the disk.
    process = start("--jobs", "1", pause=0.02, preexec_fn=shrink)
    assert "The finished cells are safe" in process.communicate()[1]
    assert process.returncode == 2
    resumed, cells = computed(path)
    assert 0 < cells < 400
    assert resumed.risk.notnull().all()


def test_two_runs_into_one_folder(spec, path, start):
    other = path.with_name("other.toml")
    other.write_text(tomli_w.dumps({**spec, "name": "slow", "repeats": 12}))
    processes = [start("--jobs", "1", spec=own, pause=0.05) for own in (path, other)]
    assert [process.wait() for process in processes] == [0, 0]
    saved = [xr.load_dataset(file).risk for file in path.parent.glob("*.nc")]
    expected = ms.run(other, n_jobs=1).risk
    assert sorted(risk.sizes["repeat"] for risk in saved) == [10, 12]
    for risk in saved:
        xr.testing.assert_equal(risk, expected.sel(repeat=risk.repeat))


def test_a_cluster_with_a_worker_killed_midway(path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    expected = ms.run(path, n_jobs=1)
    out = path.parent / "from-python"
    monkeypatch.setenv("PAUSE", "0.1")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        with distributed.Client(cluster) as client:
            doomed = [min(client.run(os.getpid).values())]

            def kill_a_worker_once(done, total):
                if 0 < done < total and doomed:
                    os.kill(doomed.pop(), signal.SIGKILL)

            result = ms.run(path, out=out, client=client, progress=kill_a_worker_once)
            xr.testing.assert_identical(ms.run(path, out=out, client=client), result)
        assert not doomed
        xr.testing.assert_identical(result, expected)
        assert command(path, "--scheduler", cluster.scheduler_address).exit_code == 0
    xr.testing.assert_equal(xr.load_dataset(path.with_suffix(".nc")), expected)


def test_a_worker_keeps_a_chain_from_one_job_to_the_next():
    def visit(chain):
        vars(chain)["visits"] = vars(chain).get("visits", 0) + 1
        return chain.visits

    jobs = [Job((Task(key, visit, (ms.AR1(0.5),)),)) for key in "abcde"]
    with closing(Workers(2)) as workers:
        visits = [cell.value for (cell,) in workers.complete(jobs)]
    assert visits.count(1) <= 2 < len(visits)


FORKED = """
import psutil, xarray as xr, markovshift as ms
from markovshift._compiled import thread_map
from sklearn.ensemble import HistGradientBoostingRegressor as Trees

def forks(spec, kill=False):
    found = set()
    def look(done, total):
        own = psutil.Process()
        new = [c for c in own.children() if c.cmdline() == own.cmdline()] if not done else []
        found.update(new)
        if kill and new:
            new[0].kill()
    xr.testing.assert_identical(ms.run(spec, n_jobs=2, progress=look), ms.run(spec, n_jobs=1))
    return len(found)

Trees(max_iter=2).fit([[0], [1]] * 500, [0, 1] * 500)  # OpenMP's threads do not survive a fork
thread_map(abs, range(4), 2)  # ours are no obstacle
spec = {"source": ms.AR1(0.5), "n_source": 100, "repeats": 2, "measure": {"variables": "risk"}}
spec["estimators"] = {"trees": Trees(max_iter=2)}
print(forks(spec), forks(spec, kill=True))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forks on Linux only")
def test_forks_give_the_same_numbers_and_are_replaced_when_killed():
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    options = {"capture_output": True, "text": True, "timeout": 300, "env": environment}
    done = subprocess.run([sys.executable, "-c", FORKED], **options)
    assert done.stdout.split() == ["2", "2"], done.stderr


@pytest.mark.parametrize("obstacle", ["own code", "a thread"])
def test_no_worker_is_a_fork_where_that_may_hang(spec, monkeypatch, obstacle):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("a worker was forked"))
    threads = [threading.Thread()] * (1 + (obstacle == "a thread"))
    monkeypatch.setattr(threading, "enumerate", lambda: threads)
    if obstacle == "own code":
        spec["regression"]["function"] = lambda X: X
    with started(spec, None, 2, None) as finish:
        assert callable(finish)
