"""From held-out losses to weights on the candidates, for all three estimators.

The best score is a noisy choice, so each candidate gets the weight exp(−S/8σ²), where S is its sum
of held-out squared errors. At that temperature the weighted average of linear smoothers is
provably about as good as the best of them (Dalalyan and Salmon, 2012, Sharp oracle inequalities
for aggregation of affine estimators).
"""

from dataclasses import dataclass

import pandas as pd

from markovshift._display import html_table

TEMPERATURE = 8.0
ROUNDING = 1e-24  # losses closer than this share of the variance of y differ by rounding alone


@dataclass(frozen=True, eq=False)
class Validation:
    """The validation curves.

    Attributes
    ----------
    curves : pandas.DataFrame
        A row for each rule that was tried: its ``family``; its ``parameter`` (k, κ, h or ℓ);
        ``neighbors``, the typical count in its balls; ``loss``, its held-out mean squared error
        as a share of the variance of y; and ``weight``, the belief left in it. A self-tuned
        polynomial's weight is its mean over the held-out rows, and its rules have a ``degree``.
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

    def _repr_html_(self) -> str:
        best = self.curves.loc[self.curves.groupby("family", sort=False).loss.idxmin()]
        rows = best.assign(weight=self.curves.groupby("family").weight.transform("sum"))
        caption = "The best rule of each family, and the family's weight"
        return html_table(caption, rows.itertuples(index=False), list(rows), [repr(self)])
