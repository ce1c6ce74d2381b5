"""Running an experiment: plan the cells, compute those that are not stored, and gather them."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import joblib
import xarray as xr

from markovshift._compiled import thread_count
from markovshift.errors import Notice
from markovshift.experiments.figure import read_figure
from markovshift.experiments.gather import Results
from markovshift.experiments.jobs import Job
from markovshift.experiments.plan import Group, Plan
from markovshift.experiments.results import save_result
from markovshift.experiments.spec import SpecLike, load_spec, within
from markovshift.experiments.store import open_store
from markovshift.experiments.workers import complete

_MAX_NOTICES = 5
_MAX_JOB_REPEATS = 1000


def run(
    name_or_path: SpecLike,
    *,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int | None = -1,
    client: Any = None,
    progress: Callable[[int, int], None] | None = None,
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
    progress
        Called as ``progress(done, total)`` with counts of cells.

    Returns
    -------
    xarray.Dataset
        A cell that failed is NaN, with its error in the variable ``NAME_failure``. The attribute
        ``failed_cells`` counts them, and a warning names the first.

    Examples
    --------
    >>> spec = {"source": {"kind": "ar1"}, "sweep": {"source.phi": [0.0, 0.9]}}
    >>> run(spec, n_jobs=1).gap_source.values.round(2)
    array([1.  , 0.19])
    """
    processes = thread_count(n_jobs)
    if n_jobs == -1:  # a container's share may be less than the cores that it sees
        processes = min(processes, joblib.cpu_count())
    spec = load_spec(name_or_path)
    with within(name_or_path if spec.folder else "the spec"):
        plan = Plan(spec)
        results = Results(plan)
        read_figure(results.dataset(), {})
    folder = None if out is None else Path(out)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    report = progress or (lambda done, total: None)
    with open_store(folder) as store:
        for key in plan.random:
            results.add(store.read(key, results.repeats(key)))
        report(results.done, results.total)
        jobs = _jobs(plan.groups, results)
        with closing(complete(jobs, processes, client, plan.modules)) as batches:
            for cells in batches:
                store.write(cells)
                results.add(cells)
                report(results.done, results.total)
    result = results.dataset()
    messages = list(results.notices)
    if (hidden := len(messages) - _MAX_NOTICES) > 0:
        messages[_MAX_NOTICES:] = [f"and {hidden:,} more notice(s) from the cells"]
    messages += results.failure_summary()
    if folder is not None and (aside := save_result(result, folder)):
        messages.append(f"the earlier result, of other settings or numbers, is now {aside}")
    for message in messages:
        warnings.warn(message, Notice, stacklevel=2)
    return result


def _jobs(groups: Iterable[Group], results: Results) -> Iterator[Job]:
    """The missing cells. Repeats that lack the same tasks go together."""
    for tasks, trial in groups:
        missing = zip(*(results.missing(task.key).tolist() for task in tasks), strict=True)
        repeats = defaultdict(list)
        for repeat, lacks in enumerate(missing):
            repeats[lacks].append(repeat)
        for lacks, found in repeats.items():
            if wanted := tuple(task for task, lack in zip(tasks, lacks, strict=True) if lack):
                for start in range(0, len(found), _MAX_JOB_REPEATS):
                    yield Job(wanted, found[start : start + _MAX_JOB_REPEATS], trial)
