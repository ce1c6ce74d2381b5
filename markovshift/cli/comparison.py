"""The work of ``shift``, apart from its options so that ``--help`` need not import it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from markovshift._checks import Floats
from markovshift.cli.chains import checked_steps, coordinate_names, named_chain
from markovshift.cli.terminal import note, print_table, progress_bar, say
from markovshift.errors import AccuracyError
from markovshift.samples.report import Coverage, coverage
from markovshift.tables.columns import choose_columns, run_column, same_columns
from markovshift.tables.samples import complete_sample
from markovshift.tables.table import Table, listing

if TYPE_CHECKING:
    from markovshift.chains.base import Chain

_WORST_SHOWN = 5
_COLUMNS_SHOWN = 6


@dataclass(frozen=True)
class Comparison:
    """A coverage report in the user's terms."""

    coverage: Coverage
    columns: list[str]
    worst_rows: list[int]  # counted from 0 in the target's table, incomplete rows included
    worst_places: list[str]
    worst_points: Floats
    law_rho: Floats | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = self.coverage.to_dict()
        fields |= {"worst_rows": self.worst_rows, "worst_places": self.worst_places}
        of_laws = {} if self.law_rho is None else {"law_rho": self.law_rho}
        return {"columns": self.columns, **fields, **of_laws}

    def show(self) -> None:
        found = self.coverage
        curves = {"h": found.h, "rho": found.rho, "target's own": found.own_rho}
        if self.law_rho is not None:
            curves["laws' rho"] = self.law_rho
        curves["% uncovered"] = 100 * found.uncovered
        print_table(list(curves), zip(*curves.values(), strict=True))
        if self.worst_rows:
            say()
            self._show_worst()
        say(f"\nsource: {found.source_gap}\ntarget: {found.target_gap}\n")
        if self.law_rho is not None and np.isinf(self.law_rho).any():
            say("The laws' rho is infinite, which no sample shows: the rest is about these paths.")
        say(found)

    def _show_worst(self) -> None:
        distances = self.coverage.distance[self.coverage.worst_rows]
        rows = zip(self.worst_places, distances, self.worst_points, strict=True)
        print_table(
            ["worst covered", "distance", *self.columns[:_COLUMNS_SHOWN]],
            [[place, far, *point[:_COLUMNS_SHOWN]] for place, far, point in rows][:_WORST_SHOWN],
        )


def of_tables(
    source: Table, target: Table, asked: Sequence[str], runs: str | None, scale: bool
) -> Comparison:
    """Compare the complete rows of two tables."""
    divider = run_column(source, runs, asked)
    names = choose_columns(source, asked, states=False, runs=divider)
    ours = complete_sample(source, names, divider, "they are not used")
    theirs = complete_sample(
        target,
        same_columns(source, names, target),
        target.find(divider) if divider else None,
        "they are not used",
    )
    units = "each divided by the source's spread" if scale else "unscaled"
    note(f"columns used: {listing(names)} ({units})")
    with progress_bar("comparing"):
        found = coverage(
            ours.values,
            theirs.values,
            scale=scale,
            columns=names,
            source_groups=ours.pieces,
            target_groups=theirs.pieces,
        )
    worst = theirs.rows[found.worst_rows].tolist()
    places = [target.place(row) for row in worst]
    return Comparison(found, names, worst, places, theirs.values[found.worst_rows])


def of_chains(source_name: str, target_name: str, steps: float, seed: int) -> Comparison:
    """Compare a path of each chain, in the chains' own units, beside what their laws give."""
    from markovshift.laws.base import common_metric
    from markovshift.risk.responses import check_same_states

    source, target = named_chain(source_name), named_chain(target_name)
    if source.dim != target.dim:
        raise ValueError(
            f"{source_name} has {source.dim} coordinate(s) and {target_name} has {target.dim}; "
            "two chains must move in one space"
        )
    count, names = checked_steps(steps, source), coordinate_names(source)
    check_same_states(source, target)
    metric = common_metric([source.stationary, target.stationary])
    note(f"{count:,} steps of each chain are simulated, with --seed {seed}, and are not scaled")
    with progress_bar("comparing"):
        streams = np.random.default_rng(seed).spawn(2)
        ours, theirs = source.sample(count, rng=streams[0]), target.sample(count, rng=streams[1])
        found = replace(
            coverage(ours, theirs, scale=False, metric=metric, columns=names),
            source_gap=source.pseudo_spectral_gap(),
            target_gap=target.pseudo_spectral_gap(),
        )
        of_laws = _law_rho(source, target, found.h)
    worst = found.worst_rows.tolist()
    places = [f"step {row}" for row in worst]
    return Comparison(found, names, worst, places, theirs[worst], of_laws)


def _law_rho(source: "Chain", target: "Chain", h: Floats) -> Floats | None:
    from markovshift.similarity.rho import rho

    try:
        return np.asarray(rho(source, target, h))
    except AccuracyError as error:
        note(f"note: the laws' rho is left out: {error}")
        return None
