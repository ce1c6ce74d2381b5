"""The rule that picks a ball by rank: the largest k with k·R_k^(2β) ≤ κ, and at least 1.

At β = 0 it takes the κ nearest rows, so one search serves both k-NN and the balance rule.
"""

from markovshift._compiled import inlined
from markovshift.neighbors.metrics import SLACK


@inlined
def excess(rank: float, distance: float, kappa: float, beta: float) -> float:
    """rank·distance^(2β) − κ: the rule admits the row of this rank where that is at most 0."""
    if beta == 0:
        return rank - kappa
    power = distance * distance if beta == 1 else distance ** (2 * beta)
    # √2 squared exceeds 2 by a rounding, which must not cost a rank.
    return rank * power - kappa * (1 + SLACK * max(beta, 1.0))
