"""Whatever can stand for a law: a chain, a SciPy distribution or a sample."""

from typing import Any

from numpy.typing import ArrayLike

from markovshift.laws.adapters import as_parts
from markovshift.laws.base import Law
from markovshift.laws.mixture import Mixture


def as_law(law: Any, name: str = "law") -> Law:
    """Return the `Law` that an object stands for.

    Parameters
    ----------
    law : Law, chain, SciPy distribution or array
        A chain stands for its invariant law, and an array of shape (n,) or (n, d) for the
        empirical law of its rows. A SciPy distribution may be frozen or of the newer kind,
        continuous or discrete, or a ``multivariate_normal``, ``multivariate_t``, ``dirichlet``,
        ``uniform_direction`` or ``vonmises_fisher``.
    name : str
        What an error calls the argument.

    Returns
    -------
    Law
        With ``sample``, ``ball_mass`` and ``nodes``.

    References
    ----------
    P. Virtanen and others, SciPy 1.0, Nature Methods 17 (2020), 261–272, for the distributions.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.as_law(stats.dirichlet([1, 2, 3])).sample(5, rng=0).shape
    (5, 3)
    """
    laws, weights = zip(*as_parts(law, name), strict=True)
    return Mixture(laws, weights) if laws[1:] else laws[0]


def ball_mass(
    law: Any,
    x: ArrayLike,
    h: ArrayLike,
    *,
    metric: Any = None,
    log: bool = False,
    rtol: float = 0.01,
    return_error: bool = False,
) -> Any:
    """The probability of the closed ball B(x, h).

    Parameters
    ----------
    law : Law, chain, SciPy distribution or array of points
        Anything that `as_law` takes.
    x : float or array of shape (m,) or (m, d)
        The centres.
    h : float or array
        The radii. Each centre takes every radius.
    metric : {"euclidean", "chebyshev", "manhattan"}, FiniteMetric or square array, optional
        By default the law's own, else Euclidean.
    log : bool
        Return the logarithm, which stays accurate where the mass underflows.
    rtol : float
        The relative error allowed where masses are approximate. They are exact for finite laws
        and for densities on the line.
    return_error : bool
        Return ``(value, error)``.

    Returns
    -------
    float or ndarray
        Of shape (m,) followed by that of ``h``. A scalar ``x`` adds no axis.

    Raises
    ------
    AccuracyError
        Where ``rtol`` is out of reach.

    References
    ----------
    Pathak, Ma and Wainwright (2022), arXiv 2202.02837, build the similarity ρ on these masses.

    Examples
    --------
    >>> from scipy import stats
    >>> ms.ball_mass(stats.multivariate_t([0, 0], df=3), [0, 0], 0.5).round(6)
    array([0.113136])
    """
    return as_law(law).ball_mass(x, h, metric=metric, log=log, rtol=rtol, return_error=return_error)
