"""Between a law on the line and its normal scores z = Φ⁻¹(G(x)), accurately in both tails."""

import numpy as np
from scipy.special import ndtr, ndtri_exp

from markovshift._checks import Floats
from markovshift.laws.scores import DEEPEST_SCORE
from markovshift.laws.univariate import AtomlessLaw


def quantiles_at_scores(law: AtomlessLaw, scores: Floats) -> Floats:
    """G⁻¹(Φ(z)). The upper half goes by its tail mass, since Φ(z) rounds to 1 from z = 8.3."""
    return law.from_tails(ndtr(-np.minimum(np.abs(scores), DEEPEST_SCORE)), scores > 0)


def normal_scores(law: AtomlessLaw, x: Floats) -> Floats:
    """Φ⁻¹(G(x)), from the nearer tail."""
    below, above = law.logcdf(x), law.logsf(x)
    return np.where(below < above, 1, -1) * ndtri_exp(np.minimum(below, above))
