"""Local k-nearest neighbours: the mean of the Y of the k(x) nearest rows, ties included."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from markovshift._checks import check_choice, check_count, check_number
from markovshift.regression.base import BallRegressor
from markovshift.regression.belief import Validation
from markovshift.regression.inputs import Rows, is_auto
from markovshift.regression.ladder import BalanceFamily, DensityFamily, Family
from markovshift.regression.rules import Balance, Constant, Density, LocalMean, Rule, log_size
from markovshift.regression.tuning import tune

# In this order, the first rule that takes all the given parameters is the one meant.
_TAKES = {
    "constant": {"k"},
    "balance": {"kappa", "beta"},
    "density": {"kappa", "beta", "density_k"},
}
_BETAS = (0.5, 1.0, 2.0, 4.0)


class _Settings(NamedTuple):
    """The parameters once checked. None is left open; a tuple has one value for each sample."""

    rule: str
    k: Any
    kappa: Any
    beta: Any
    density_k: Any


class LocalKNeighborsRegressor(BallRegressor):
    """k-nearest neighbours with a k that may follow the local density of the training rows.

    Parameters
    ----------
    rule : {"auto", "constant", "density", "balance"}
        How k(x) is set, R_k(x) being the distance to the k-th nearest row:

        - ``"constant"``: k(x) = ``k``.
        - ``"density"``: k(x) = max(⌈κ λ^{d/(2β+d)} (n p̂(x))^{2β/(2β+d)}⌉, ⌈λ⌉), with λ = log n
          and p̂ from :func:`knn_density`.
        - ``"balance"``: the largest k with k R_k(x)^{2β} ≤ κ, and at least 1.
        - ``"auto"``: the rule that the other parameters name. With none given, an average of a
          few constant and balance rules that validate well.
    k : int, (int, int) or "auto"
        For the constant rule, at most the sample's size. A pair takes that many source rows and
        that many target rows, and averages them all; one number pools the samples.
    kappa : float, (float, float) or "auto"
        κ, which carries a unit of length. A (source, target) pair is for the density rule.
    beta : float or "auto"
        The smoothness β. ``"auto"`` is 1 where ``kappa`` is given, and tuned otherwise.
    density_k : int or (int, int), optional
        ℓ in the density estimate, ⌈λ⌉ by default.
    metric : str, square array or finite metric
        ``"euclidean"``, ``"chebyshev"``, ``"manhattan"``, ``"precomputed"``, or the distances of
        a finite space, such as a graph chain's ``metric``; X then holds state numbers.
    n_jobs : int
        Threads; -1 for all cores. No result depends on it.

    Attributes
    ----------
    rule_, k_, kappa_, beta_
        The rule in use (the central one of an average); None for what it does not take.
    min_k_ : int
        The least k of the central balance rule. It exceeds 1 only under ``rule="auto"``, where
        the noise is much larger than the variation of f.
    validation_ : Validation or None
        The validation curves, where anything was tuned.

    References
    ----------
    *Transfer Learning under Covariate Shift: Local k-Nearest Neighbours Regression with
    Heavy-Tailed Design*, for the constant and density rules.

    Examples
    --------
    >>> fit = LocalKNeighborsRegressor(k=2).fit([[0], [1], [2], [3]], [0, 1, 4, 9])
    >>> fit.predict([[0.2], [10]])
    array([0.5, 6.5])
    """

    def __init__(
        self,
        rule: str = "auto",
        *,
        k: int | tuple[int, int] | str = "auto",
        kappa: float | tuple[float, float] | str = "auto",
        beta: float | str = "auto",
        density_k: int | tuple[int, int] | None = None,
        metric: Any = "euclidean",
        n_jobs: int | None = -1,
    ) -> None:
        self.rule = rule
        self.k = k
        self.kappa = kappa
        self.beta = beta
        self.density_k = density_k
        self.metric = metric
        self.n_jobs = n_jobs

    def needs_tuning(self) -> bool:
        return is_auto(self.k) and is_auto(self.kappa)

    def check_parameters(self) -> None:
        super().check_parameters()
        self._settings()

    def _fit(self, rows: Rows) -> LocalMean:
        settings, rows = self._settings(), rows.repeated()
        n = len(rows)
        self.validation_: Validation | None = None
        self.min_k_ = 1
        if not self.needs_tuning():
            self.rule_, self.k_, self.kappa_, self.beta_, _ = settings
            return _fixed(rows, settings, n)
        rule, companions, self.validation_ = tune(
            rows, _families(settings, n), average=self.rule == "auto" and settings.rule != "density"
        )
        self.rule_ = type(rule).__name__.lower()
        self.k_, self.kappa_, self.beta_ = (getattr(rule, a, None) for a in ("k", "kappa", "beta"))
        self.min_k_ = getattr(rule, "min_k", 1)
        return LocalMean([rows.index()], [rule], companions)

    def _settings(self) -> _Settings:
        rule = check_choice("rule", self.rule, ("auto", *_TAKES))
        k = _checked("k", self.k, lambda name, k: check_count(name, k, int(name == "k")))
        kappa = _checked("kappa", self.kappa, lambda name, kappa: check_number(name, kappa, 0))
        beta = None if is_auto(self.beta) else check_number("beta", self.beta, 0)
        ell = self.density_k
        if ell is not None:
            ell = _checked("density_k", ell, lambda name, ell: check_count(name, ell, 1))
        given = {"k": k, "kappa": kappa, "beta": beta, "density_k": ell}
        rule = _rule_meant(rule, {name: v for name, v in given.items() if v is not None})
        if k == (0, 0):
            raise ValueError("k=(0, 0) takes no neighbour from either sample")
        if isinstance(ell, tuple) and not isinstance(kappa, tuple):
            raise ValueError(f"density_k={ell} is a pair, so kappa must be one, got {self.kappa!r}")
        return _Settings(rule, k, kappa, 1.0 if kappa and not beta else beta, ell)


def _checked(name: str, value: Any, check: Callable[[str, Any], Any]) -> Any:
    """None for ``"auto"``, else a checked number or (source, target) pair."""
    if is_auto(value):
        return None
    if not isinstance(value, tuple | list) and np.ndim(value) == 0:
        return check(name, value)
    if len(value) != 2:
        raise ValueError(f"{name} must be a number or a (source, target) pair, got {value!r}")
    return check(f"{name} for the source", value[0]), check(f"{name} for the target", value[1])


def _rule_meant(rule: str, given: dict[str, Any]) -> str:
    fitting = [name for name, takes in _TAKES.items() if takes >= given.keys()]
    if isinstance(given.get("kappa"), tuple) and "balance" in fitting:
        fitting.remove("balance")
    if rule in fitting or not given:
        return rule
    if rule == "auto" and fitting:
        return fitting[0]
    listed = ", ".join(f"{name}={value}" for name, value in given.items())
    raise ValueError(
        f"rule={rule!r} cannot take {listed}: 'constant' takes k, 'balance' takes beta and a "
        "single kappa, and 'density' takes beta, kappa and density_k"
    )


def _rule(settings: _Settings, n: int) -> Rule:
    if settings.rule == "constant":
        return Constant(settings.k)
    if settings.rule == "balance":
        return Balance(settings.kappa, settings.beta)
    ell = settings.density_k or math.ceil(log_size(n))
    return Density(settings.kappa, settings.beta, ell, log_size(n))


def _fixed(rows: Rows, settings: _Settings, n: int) -> LocalMean:
    pair = settings.k or settings.kappa
    if not isinstance(pair, tuple):
        return LocalMean([rows.index()], [_rule(settings, n)])
    if rows.in_target is None:
        raise ValueError(f"the (source, target) pair {pair} needs sample_domain in fit")
    samples, rules = [], []
    for side, chosen in enumerate((~rows.in_target, rows.in_target)):
        if pair[side] and chosen.any():
            own = _Settings(*(v[side] if isinstance(v, tuple) else v for v in settings))
            samples.append(rows.index(chosen))
            rules.append(_rule(own, n))
    if not samples:
        raise ValueError(f"k={pair} takes no neighbour from a sample that has labelled rows")
    return LocalMean(samples, rules)


def _families(settings: _Settings, n: int) -> list[Family]:
    """The candidates for what was left open. The constant rule is the balance rule at β = 0."""
    betas = _BETAS if settings.beta is None else (settings.beta,)
    if settings.rule == "density":
        rules = [_rule(settings._replace(kappa=1.0, beta=beta), n) for beta in betas]
        return [DensityFamily(rule) for rule in rules]  # type: ignore[arg-type]
    choices = {"constant": (0.0,), "balance": betas, "auto": (0.0, *betas)}
    return [BalanceFamily(beta, n) for beta in choices[settings.rule]]
