"""Which stored cells of the user's code would not come out the same today."""

from collections import defaultdict
from collections.abc import Iterable

from markovshift.experiments.gather import Results
from markovshift.experiments.jobs import Job
from markovshift.experiments.plan import Plan
from markovshift.experiments.reads import WRITTEN, differ, have_changed
from markovshift.experiments.store import Cell, Store
from markovshift.experiments.workers import Workers


def stale_tasks(plan: Plan, results: Results, store: Store, workers: Workers) -> set[str]:
    """The tasks to drop: those of code whose files have changed, or whose cells do not come again.

    A chain's or a function's answers are in the key, so one recomputed cell of each variable is
    enough for them: of the largest sample, which has seen the most. An estimator's or a
    measurement's are not, so there each task is checked. So is every cell whose code names a file
    or an environment variable that has changed.
    """
    naming = (key for key, origin in plan.origins.items() if origin.named)
    kept = (cell for key in naming for cell in store.read(key, results.repeats(key)))
    written = {name for cell in kept for name, digest in cell.reads if digest == WRITTEN}
    expected: dict[tuple[str, int], Cell] = {}
    sampled, changed, jobs = set(), set(), []
    for turn, (tasks, data, _) in enumerate(sorted(plan.groups, key=lambda group: -group.rows)):
        chosen = defaultdict(list)
        for task in tasks:
            origin = plan.origins[task.key]
            if not origin.code or origin.code in changed:
                continue
            stored = store.read(task.key, results.repeats(task.key))
            if have_changed({(name, digest) for cell in stored for name, digest in cell.reads}):
                changed.add(origin.code)
                continue
            if origin.timed:
                continue
            doubted = [cell for cell in stored if differ(cell.named, origin.named, written)]
            if not doubted and (origin.unprobed or origin not in sampled):
                # A refusal as inaccurate may take minutes, and a probe shows what could mend it.
                doubted = _sample([c for c in stored if origin.unprobed or not c.failure], turn)
            for cell in doubted:
                sampled.add(origin)
                expected[cell.key, cell.repeat] = cell
                chosen[cell.repeat].append(task)
        jobs += [Job(tuple(own), (repeat,), data) for repeat, own in chosen.items()]
    unsettled = (
        job for job in jobs if any(plan.origins[t.key].code not in changed for t in job.tasks)
    )
    for cells in workers.complete(unsettled):
        same = [cell for cell in cells if cell.repeats(expected[cell.key, cell.repeat])]
        changed.update(plan.origins[cell.key].code for cell in cells if cell not in same)
        store.write(stamped((expected[cell.key, cell.repeat] for cell in same), plan))
    return {key for key, origin in plan.origins.items() if any(c <= origin.code for c in changed)}


def stamped(cells: Iterable[Cell], plan: Plan) -> list[Cell]:
    return [cell._replace(named=plan.origins[cell.key].named) for cell in cells]


def _sample(stored: list[Cell], turn: int) -> list[Cell]:
    """One cell; but a value that several share could come again by chance, so then two unlike.

    Settings share a repeat's random numbers, so they take the repeats in turn to meet more cases.
    """
    by_value = {repr(cell.value): cell for cell in reversed(stored)}
    cells = sorted(by_value.values(), key=lambda cell: (cell.repeat - turn) % len(stored))
    return cells[: 1 if len(cells) == len(stored) else 2]
