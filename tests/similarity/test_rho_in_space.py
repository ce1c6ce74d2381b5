"""ρ in several dimensions, for singular laws and for simulated ones."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, special
from scipy.spatial import cKDTree
from scipy.stats import (
    beta,
    binom,
    chi2,
    expon,
    gennorm,
    laplace,
    lognorm,
    multivariate_t,
    norm,
    t,
    uniform,
)

import markovshift as ms
from markovshift.errors import AccuracyError
from markovshift.laws.convert import as_law
from markovshift.laws.convolution import ORDERS
from markovshift.laws.embedded import EmbeddedLaw
from markovshift.laws.gaussian import GaussianLaw
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw
from markovshift.laws.sampled import SimulatedLaw
from markovshift.similarity.rho import effective_rho, rho

COV = np.array([[1, 0.6], [0.6, 1]])
PLANE, SPACE = GaussianLaw([0, 0], np.eye(2)), GaussianLaw([0, 0, 0], np.eye(3))
SQUARE = ProductLaw(uniform(), uniform())
CIRCLE = EmbeddedLaw(uniform(0, 2 * np.pi), lambda a: np.c_[np.cos(a), np.sin(a), 0 * a])
FACE = EmbeddedLaw(uniform(), lambda u: np.c_[u, 0 * u, 0 * u])


def on_sphere(u):
    ring = np.sqrt(1 - u[:, 0] ** 2)
    return np.c_[ring * np.cos(u[:, 1]), ring * np.sin(u[:, 1]), u[:, 0]]


SPHERE = EmbeddedLaw(ProductLaw(uniform(-1, 2), uniform(0, 2 * np.pi)), on_sphere)


def shifted(*mean, cov=None):
    return GaussianLaw(mean, np.eye(len(mean)) if cov is None else cov)


def simulated(law):
    return SimulatedLaw(as_law(law).sample, as_law(law).dim)


def check(source, target, h, exact, **options):
    value, error = rho(source, target, h, return_error=True, **options)
    assert np.all(error <= 0.01 * value)
    np.testing.assert_allclose(value, exact, rtol=0.01)


def test_reference_value_for_a_circle_in_a_gaussian():
    assert rho(SPACE, CIRCLE, 0.1) == pytest.approx(6211.5067, rel=1e-8)


def test_singular_laws_as_their_own_source_and_in_a_mixture():
    h = np.array([1e-5, 0.1, 1])
    arc = 2 * np.arcsin(h / 2) / np.pi
    check(CIRCLE, CIRCLE, h, 1 / arc)
    check(SPHERE, SPHERE, 0.3, 4 / 0.3**2)  # Archimedes' cap
    check(FACE, FACE, 0.1, 5.386294361)
    check(Mixture([SPACE, CIRCLE], [99, 1]), CIRCLE, 0.1, 1 / (0.99 / 6211.5067 + 0.01 * arc[1]))


@pytest.mark.parametrize("a", [0.25, 0.5, 1])
def test_a_face_of_the_cube_has_the_exponent_and_constant_of_dirichlets_integral(a):
    h = np.array([1e-3, 1e-5])
    constant = 2 * special.gamma(1.5) * special.gamma(1 + a / 2) ** 2 / special.gamma(1.5 + a)
    check(ProductLaw(uniform(), beta(a, 1), beta(a, 1)), FACE, h, h ** -(1 + 2 * a) / constant)


@pytest.mark.parametrize(("shift", "h"), [(1e-9, 0.05), (0.25, 0.5), (0.49, 0.5)])
def test_gaussian_integrands_that_peak_far_beyond_any_draw(shift, h):
    """In three dimensions both the mass and the density of ‖x‖ have closed forms."""

    def radial(r):
        def scaled_tail(z):  # times exp((r − h)²/2)
            return np.exp(special.log_ndtr(-z) + (r - h) ** 2 / 2)

        mass = (scaled_tail(r - h) - scaled_tail(r + h)) * np.sqrt(2 * np.pi)
        mass += np.expm1(-2 * r * h) / r
        density = r / shift * -np.expm1(-2 * r * shift)
        return density / mass * np.exp((shift - h) * (2 * r - shift - h) / 2)

    cuts = np.geomspace(0.01, 30 / (h - shift), 12)
    exact = sum(integrate.fixed_quad(radial, *ends, n=20)[0] for ends in pairwise(cuts))
    check(SPACE, shifted(0, 0.6 * shift, 0.8 * shift), h, exact)


def test_changes_of_coordinates_that_keep_rho():
    # In the plane the Manhattan ball is a Chebyshev ball turned by 45°, and that is a product.
    check(PLANE, PLANE, 0.5 * 2**0.5, 10.418712936**2, metric="manhattan")
    assert rho(PLANE, PLANE, 0.5, metric="chebyshev") == pytest.approx(10.418712936**2, rel=1e-8)
    h = 0.5 * 2**0.5
    turned = rho(norm(0, 1.6**0.5), norm(0, 0.4**0.5), 0.5) * rho(
        norm(0, 0.4**0.5), norm(0, 0.1**0.5), 0.5
    )
    check(shifted(0, 0, cov=COV), shifted(0, 0, cov=COV / 4), h, turned, metric="manhattan")
    line = EmbeddedLaw(norm(), lambda x: np.c_[x, x])
    check(line, line, h, 10.418712936)


@pytest.mark.parametrize("metric", ORDERS)
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (ProductLaw(uniform(), beta(0.25, 1)), ProductLaw(beta(2, 2), beta(0.5, 1))),
        (shifted(0, 0, cov=COV), ProductLaw(t(3), binom(1, 0.5))),
        (Mixture([SPACE, CIRCLE], [1, 1]), shifted(1, 0, 0)),
    ],
)
def test_effective_rho_matches_counting(source, target, metric):
    tree, x = cKDTree(source.sample(40_000, rng=0)), target.nodes(1024, rng=1)
    counts = tree.query_ball_point(x.points, 0.4, p=ORDERS[metric], return_length=True)
    counted = x.weights @ (1 / (0.02 + counts / tree.n))
    assert effective_rho(source, target, 0.4, 50, metric=metric) == pytest.approx(counted, rel=0.02)


TWO_SQUARES = Mixture([SQUARE, ProductLaw(uniform(1.2), uniform())], [1, 1])
STRIP = ProductLaw(uniform(0, 2.2), uniform())
ALONG_DIAGONAL = np.eye(2) - 0.2


@pytest.mark.parametrize(
    ("source", "target", "h", "metric", "finite"),
    [
        (PLANE, shifted(0.3, 0.39), 0.5, "euclidean", True),
        (PLANE, shifted(0.3, 0.4), 0.5, "euclidean", False),
        (PLANE, shifted(0.3, 0.41), 0.5, "chebyshev", True),
        (PLANE, shifted(0.3, 0.21), 0.5, "manhattan", False),
        (PLANE, shifted(0.3, 3, cov=np.diag([1, 0.5])), 0.5, "euclidean", True),
        (PLANE, shifted(0, 0, cov=np.diag([1.02, 0.5])), 5, "euclidean", False),
        (PLANE, shifted(0, 0, cov=[[0.9, 0.12], [0.12, 0.9]]), 5, "euclidean", False),
        (PLANE, shifted(1.1, 0, cov=ALONG_DIAGONAL), 0.5, "chebyshev", False),
        (PLANE, shifted(0.8, 0, cov=ALONG_DIAGONAL), 0.5, "chebyshev", True),
        (Mixture([PLANE, shifted(1, 1)], [99, 1]), shifted(1, 1), 0.3, "euclidean", True),
        (Mixture([PLANE, shifted(-1, 1)], [99, 1]), shifted(1, 1), 0.3, "euclidean", False),
        (Mixture([SPACE, CIRCLE], [1, 1]), shifted(1, 0, 0), 0.5, "euclidean", False),
        (SQUARE, ProductLaw(uniform(0, 1.1), uniform()), 0.1, "euclidean", False),
        (SQUARE, ProductLaw(uniform(0, 1.1), uniform(0, 1.1)), 0.141, "euclidean", False),
        (SQUARE, ProductLaw(uniform(0, 1.1), uniform(0, 1.1)), 0.15, "euclidean", True),
        (TWO_SQUARES, STRIP, 0.1, "euclidean", False),
        (TWO_SQUARES, STRIP, 0.11, "euclidean", True),
        (ProductLaw(expon(), expon()), ProductLaw(expon(), expon(0, 0.5)), 1, "euclidean", False),
        (ProductLaw(expon(), expon()), ProductLaw(expon(0, 0.9), uniform()), 1, "manhattan", True),
        (ProductLaw(t(3), t(3)), shifted(0, 0, cov=COV), 0.3, "chebyshev", True),
        (shifted(0, 0, cov=COV), ProductLaw(t(30), uniform()), 0.3, "euclidean", False),
        (CIRCLE, SPACE, 100, "euclidean", False),
        (CIRCLE, SPHERE, 1.41, "euclidean", False),
        (CIRCLE, SPHERE, 1.7, "euclidean", True),
        (FACE, ProductLaw(uniform(), uniform(), uniform()), 0.5, "euclidean", False),
        (PLANE, EmbeddedLaw(norm(), lambda x: np.c_[x, x]), 0.5, "euclidean", False),
        (PLANE, EmbeddedLaw(norm(0, 0.1), lambda x: np.c_[x, x**2]), 0.5, "euclidean", False),
        (PLANE, EmbeddedLaw(norm(0, 0.5), lambda x: np.c_[x, np.sin(x)]), 0.5, "euclidean", True),
    ],
)
def test_divergence_in_close_cases(source, target, h, metric, finite):
    assert np.isfinite(rho(source, target, h, metric=metric)) == finite


def test_simulated_laws_match_the_laws_that_they_draw_from():
    check(simulated(uniform()), simulated(uniform()), 0.1, 5.386294361)
    check(norm(), simulated(norm(1, 0.5)), 0.5, 5.415833797)
    check(Mixture([norm(), simulated(norm())], [1, 1]), norm(1, 0.5), 0.5, 5.415833797)
    assert rho(uniform(), simulated(norm()), 0.5) == np.inf
    exact = effective_rho(norm(), norm(1), 0.5, 100)
    assert effective_rho(simulated(norm()), norm(1), 0.5, 100) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (norm(), simulated(norm(0, 1.02))),
        (simulated(norm()), norm(0, 0.9)),
        (SQUARE, ProductLaw(uniform(0, 1.3), uniform(0, 1.4))),  # a corner at exactly h
    ],
)
def test_undecidable_divergence_is_refused(source, target):
    with pytest.raises(AccuracyError, match="may be infinite"):
        rho(source, target, 0.5)


def test_dimensions_must_agree():
    with pytest.raises(ValueError, match="share a space, but have 2 and 3"):
        rho(PLANE, SPACE, 1)


@pytest.mark.parametrize(
    ("base", "embed", "image", "target"),
    [
        (norm(), np.exp, lognorm(1), lognorm(0.5)),
        (norm(), np.exp, lognorm(1), uniform(200)),
        (norm(), np.exp, lognorm(1), lognorm(1)),
        (norm(), np.exp, lognorm(1), uniform(-1, 3)),
        (norm(), np.square, chi2(1), chi2(1, scale=0.5)),
        (beta(20, 1), lambda x: 2 * x, beta(20, 1, scale=2), uniform(0, 2)),
    ],
)
def test_an_embedded_source_reaches_where_no_draw_does(base, embed, image, target):
    expected = rho(image, target, 0.3)
    assert rho(EmbeddedLaw(base, embed), target, 0.3) == pytest.approx(expected, rel=0.01)


def _wave(x):
    return np.c_[x, np.sin(x[:, 0])]


@pytest.mark.parametrize(
    ("source", "target"), [(norm(), norm()), (PLANE, GaussianLaw([0, 0], np.eye(2) / 4))]
)
def test_a_finite_rho_on_an_unbounded_surface_is_never_called_infinite(source, target):
    # The map stretches no distance by more than √2, so ρ is at most the bases' at h/√2.
    # It shrinks none, so ρ is at least theirs at h.
    high, low = rho(source, target, [0.2 / np.sqrt(2), 0.2])
    assert low < rho(EmbeddedLaw(source, _wave), EmbeddedLaw(target, _wave), 0.2) < high


def test_a_target_that_leaves_a_surface_has_an_infinite_rho():
    assert rho(EmbeddedLaw(norm(), _wave), PLANE, 0.3) == np.inf
    assert rho(EmbeddedLaw(PLANE, _wave), SPACE, 0.3) == np.inf


def test_a_crowd_of_gaussian_laws_agrees_with_counting():
    chain = ms.DoeblinChain(0.3, GaussianLaw([1, 1], np.eye(2) / 4), ms.AR1(0.6, dim=2))
    source, target = (chain.stationary.sample(n, rng=n) for n in (100_000, 20_000))
    masses = cKDTree(source).query_ball_point(target, 0.3, return_length=True) / len(source)
    expected = np.mean(1 / (0.01 + masses))
    assert effective_rho(chain, chain, 0.3, 100) == pytest.approx(expected, rel=0.03)


def test_a_restarting_target_goes_where_its_residual_chain_does():
    target = ms.DoeblinChain(0.9, uniform(), ms.AR1(0.5, sd=0.5))  # no draw leaves [−4, 4]
    assert rho(uniform(-4, 8), target, 0.2) == np.inf
    wide = rho(norm(0, 2), target, 0.2)
    draws = target.stationary.sample(20_000, rng=0)
    assert wide == pytest.approx(np.mean(1 / ms.ball_mass(norm(0, 2), draws, 0.2)), rel=0.01)
    assert rho(norm(0.5, 0.49), target, 0.2) == np.inf  # its tails have the residual's sd of 0.5


def test_an_integrand_that_outlasts_the_quantiles_is_followed_by_the_density():
    law = ProductLaw(*[gennorm(1.5)] * 2)
    # From a polar rule for the plane, and another for each ball.
    assert rho(law, law, 0.5, rtol=0.03) == pytest.approx(2386.02, rel=0.03)


class _Ball(ms.Law):
    def __init__(self, dim):
        self.dim, self.n_scores = dim, dim + 1

    def from_scores(self, scores, rng):
        radii = norm.cdf(scores[:, :1]) ** (1 / self.dim)
        return radii * scores[:, 1:] / np.linalg.norm(scores[:, 1:], axis=1, keepdims=True)

    def log_density(self, x):
        height = special.gammaln(self.dim / 2 + 1) - self.dim / 2 * np.log(np.pi)
        return np.where((x**2).sum(axis=1) <= 1, height, -np.inf)


@pytest.mark.parametrize("dim", [2, 5])
def test_a_users_rounded_support_ends_where_it_does(dim):
    ball = _Ball(dim)
    np.testing.assert_allclose(np.abs(ball.box), 1, rtol=1e-7)
    # This sphere stays within the ball's box, and leaves the ball by 0.2.
    assert rho(ball, ms.SphereLaw(dim, 0.25, 0.95 / dim**0.5), 0.1) == np.inf


def test_a_winding_curve_against_itself_is_decided():
    light, heavy = (EmbeddedLaw(law, _wave) for law in (norm(), laplace()))
    high, low = rho(norm(), norm(), [0.3 / np.sqrt(2), 0.3])
    assert low < rho(light, light, 0.3) < high
    found = ms.alpha(light, light)
    assert found.low <= 2 <= found.high
    assert rho(heavy, heavy, 0.3) == np.inf


def test_student_laws_diverge_from_the_critical_power_on():
    source, critical, lighter = (multivariate_t([0, 0], df=df) for df in (1, 3, 4))
    assert rho(source, critical, 0.5) == np.inf
    # For small balls ρ·πh² is ∫ q/p, an integral over the squared radius.
    ratio = integrate.quad(lambda s: np.pi * (1 + s / 4) ** -3 * (1 + s) ** 1.5, 0, np.inf)[0]
    check(source, lighter, 0.01, ratio / (np.pi * 0.01**2))


def test_a_ray_that_passes_the_centre_of_a_ring_is_no_sign_of_divergence():
    wide, narrow = (ms.NoisyLaw(ms.SphereLaw(2), sd) for sd in (0.1, 0.05))
    check(wide, narrow, 0.1, np.mean(1 / wide.ball_mass(narrow.sample(4000, rng=0), 0.1)))
