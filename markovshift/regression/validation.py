"""What a self-tuned estimator keeps of its validation."""

from dataclasses import dataclass

import pandas as pd


@dataclass(frozen=True, eq=False)
class Validation:
    """The validation curves.

    Attributes
    ----------
    curves : pandas.DataFrame
        A row for each rule that was tried: its ``family``; its ``parameter`` (k, κ or h);
        ``neighbors``, the typical count in its balls; ``loss``, its held-out mean squared error
        as a share of the variance of y; and ``weight``, the belief left in it.
    chosen : int
        The row of the rule in use, or of the central one of an average.
    aimed : bool
        Whether ``neighbors`` and ``loss`` are weighted toward the target rows.
    n_held_out : int
        The number of rows that were scored.
    margin : int
        The steps left out on each side of a held-out block.
    """

    curves: pd.DataFrame
    chosen: int
    aimed: bool
    n_held_out: int
    margin: int

    def __repr__(self) -> str:
        best = self.curves.iloc[self.chosen]
        return (
            f"Validation({best.family}, about {best.neighbors:,.0f} neighbours, loss "
            f"{best.loss:.3g} of the variance of y{' near the target' * self.aimed}; "
            f"{len(self.curves)} rules on {self.n_held_out:,} rows, margin {self.margin:,})"
        )
