"""Running an experiment: plan the cells, compute those that are not stored, and gather them."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import xarray as xr

from markovshift._compiled import thread_count
from markovshift.chains.importing import late_imports
from markovshift.errors import Notice
from markovshift.experiments.figure import read_figure
from markovshift.experiments.gather import Results
from markovshift.experiments.jobs import Job
from markovshift.experiments.plan import Group, Plan
from markovshift.experiments.results import save_result
from markovshift.experiments.spec import SpecLike, load_spec
from markovshift.experiments.staleness import stale_tasks, stamped
from markovshift.experiments.store import open_store
from markovshift.experiments.workers import Workers
from markovshift.tables.toml import within

Progress = Callable[[int, int], None]

_MAX_NOTICES = 5
_MAX_JOB_REPEATS = 1000


def run(
    name_or_path: SpecLike,
    *,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int | None = -1,
    client: Any = None,
    fresh: bool = False,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Run an experiment. The numbers do not depend on where, or in how many sittings, it runs.

    Parameters
    ----------
    name_or_path
        A built-in experiment's name, a TOML file, or the same tables as a dict, which may hold
        chains, laws, functions and scikit-learn regressors.
    out
        A folder for ``NAME.nc`` and for the finished cells, from which a later run resumes. An
        earlier result of other settings is moved aside. By default nothing is written.
    n_jobs
        Worker processes; -1 for all cores, and 1 to work in this process.
    client
        A ``dask.distributed.Client``, to work on its cluster instead.
    fresh
        Compute every cell, whatever ``out`` holds. Without it, the cells of your own code are
        reused if their files are unchanged, and a sample of them comes out the same again.
    progress
        Called as ``progress(done, total)`` with counts of cells.

    Returns
    -------
    xarray.Dataset
        A cell that failed is NaN, with its error in the variable ``NAME_failure``. The attribute
        ``failed_cells`` counts them, and a warning names the first. Every variable that holds
        a NaN says why in its attribute ``why_nan``.

    References
    ----------
    Morris, White and Crowther, "Using simulation studies to evaluate statistical methods",
    Statistics in Medicine 38, 2019.

    Examples
    --------
    >>> spec = {"source": {"kind": "ar1"}, "sweep": {"source.phi": [0.0, 0.9]}}
    >>> ms.run(spec, n_jobs=1).gap_source.values.round(2)
    array([1.  , 0.19])
    """
    with started(name_or_path, out, n_jobs, client) as finish:
        return finish(fresh, progress or (lambda done, total: None))


@contextmanager
def started(
    source: SpecLike, out: str | os.PathLike[str] | None, n_jobs: int | None, client: Any
) -> Iterator[Callable[[bool, Progress], xr.Dataset]]:
    """Check a spec and start its workers; yield ``finish(fresh, progress)``, which does the work.

    A caller's threads, such as a progress bar's, should start only then, or no worker is a fork.
    """
    processes = thread_count(n_jobs)
    if n_jobs == -1:  # a container's share may be less than the cores that it sees
        processes = min(processes, joblib.cpu_count())
    spec = load_spec(source)
    folder = None if out is None else Path(out)
    with late_imports() as folders:
        with within(source if spec.folder else "the spec"):
            plan = Plan(spec)
            results = Results(plan)
            read_figure(results.dataset(), {})
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        processes = min(processes, max(results.total, 2))
        ours = not any(origin.code for origin in plan.origins.values())
        workers = Workers(processes, client, plan.fingerprint.modules, folders, may_fork=ours)
        with closing(workers):
            yield partial(_finish, plan, results, workers, folder)


def _finish(
    plan: Plan,
    results: Results,
    workers: Workers,
    folder: Path | None,
    fresh: bool,
    progress: Progress,
) -> xr.Dataset:
    with open_store(folder) as store:
        stale = set(plan.random) if fresh else stale_tasks(plan, results, store, workers)
        store.forget(stale)
        for key in plan.random:
            results.add(store.read(key, results.repeats(key)))
        progress(results.done, results.total)
        for cells in workers.complete(_jobs(plan.groups, results)):
            store.write(stamped(cells, plan))
            results.add(cells)
            progress(results.done, results.total)
        result = results.dataset()
        with store.locked():
            aside = None if folder is None else save_result(result, folder)
    messages = list(results.notices)
    if (hidden := len(messages) - _MAX_NOTICES) > 0:
        messages[_MAX_NOTICES:] = [f"and {hidden:,} more notice(s) from the cells"]
    messages += results.failure_summary()
    if folder is not None and (unreadable := plan.fingerprint.unreadable):
        messages.append(
            f"your code holds a {' and a '.join(sorted(unreadable))}, which cannot be read, "
            "so its cells are computed anew in every run"
        )
    if stale and not fresh:
        names = ", ".join(sorted({plan.origins[key].variable for key in stale}))
        messages.append(
            f"stored cells of {names} were computed anew: your code reads something that has "
            "changed, or draws without the rng that it is given"
        )
    if aside:
        messages.append(f"the earlier result, of other settings or numbers, is now {aside}")
    for message in messages:
        warnings.warn(message, Notice, stacklevel=3)
    return result


def _jobs(groups: Iterable[Group], results: Results) -> Iterator[Job]:
    """The missing cells. Repeats that lack the same tasks go together."""
    for tasks, data, _ in groups:
        missing = zip(*(results.missing(task.key).tolist() for task in tasks), strict=True)
        repeats = defaultdict(list)
        for repeat, lacks in enumerate(missing):
            repeats[lacks].append(repeat)
        for lacks, found in repeats.items():
            if wanted := tuple(task for task, lack in zip(tasks, lacks, strict=True) if lack):
                for start in range(0, len(found), _MAX_JOB_REPEATS):
                    yield Job(wanted, found[start : start + _MAX_JOB_REPEATS], data)
