"""The matrix algebra of a vector autoregression. No check depends on the coordinates' units."""

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, as_points

_ROUNDING = 1e-13  # in a correlation matrix


def doublings(A: Floats, cov: Floats) -> list[tuple[Floats, Floats]]:
    """A^k and C_k for k = 1, 2, 4, … until A^k vanishes, when C_k is Σ."""
    identity = np.eye(len(A))
    power, deficit = A, identity - A
    pairs = [(power, cov)]
    while power.any():
        with np.errstate(over="ignore", invalid="ignore"):
            cov = cov + power @ cov @ power.T
            # Squaring would double the error of an entry near 1 each time; I − A^k does not.
            deficit, squared = deficit @ (identity + power), power @ power
        if len(pairs) > 80 or not np.isfinite(cov).all():
            raise ValueError(f"A must be stable, but its powers do not fall to 0: {A.tolist()}")
        power = identity - deficit if np.abs(np.diag(squared)).max() > 0.5 else squared
        pairs.append((power, (cov + cov.T) / 2))
    return pairs


def check_square(name: str, matrix: ArrayLike) -> Floats:
    """A read-only copy of a finite square matrix."""
    square = as_points(name, matrix).copy()
    if square.shape[0] != square.shape[1]:
        raise ValueError(f"{name} must be a square matrix, got shape {np.shape(matrix)}")
    square.flags.writeable = False
    return square


def check_covariance(matrix: ArrayLike, dim: int) -> Floats:
    """A read-only copy of a covariance matrix, which may be singular."""
    cov = check_square("cov", matrix)
    if len(cov) != dim:
        raise ValueError(f"cov must have A's shape ({dim}, {dim}), got {cov.shape}")
    scales = np.sqrt(np.abs(np.diag(cov)))
    symmetric = (np.abs(cov - cov.T) <= _ROUNDING * np.outer(scales, scales)).all()
    if not symmetric or _least_correlation_eigenvalue(cov) < -_ROUNDING:
        raise ValueError(f"cov must be symmetric and positive semi-definite, got {cov.tolist()}")
    return cov


def is_singular(cov: Floats) -> bool:
    """Whether some combination of the coordinates has no variance, up to rounding."""
    return _least_correlation_eigenvalue(cov) < _ROUNDING


def _correlation_matrix(cov: Floats) -> tuple[Floats, Floats]:
    """The matrix in units of the coordinates' scales, so that no check depends on them."""
    scales = np.sqrt(np.abs(np.diag(cov)))
    units = np.where(scales > 0, scales, 1.0)
    return cov / np.outer(units, units), scales


def _least_correlation_eigenvalue(cov: Floats) -> float:
    return float(np.linalg.eigvalsh(_correlation_matrix(cov)[0])[0])


def square_root(cov: Floats) -> Floats:
    """R with RRᵀ = cov, which may be singular."""
    correlation, scales = _correlation_matrix(cov)
    values, vectors = np.linalg.eigh(correlation)
    return scales[:, None] * (vectors * np.sqrt(values.clip(0))) @ vectors.T
