"""Covariance matrices. No check depends on the coordinates' units."""

import numpy as np
from numpy.typing import ArrayLike

from markovshift._checks import Floats, as_points

_ROUNDING = 1e-10  # in a correlation matrix, as a computed or printed one carries
_SINGULAR = 1e-13  # an eigenvalue of a correlation matrix that is 0 but for the last bits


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
        raise ValueError(f"cov must have shape ({dim}, {dim}), got {cov.shape}")
    scales = np.sqrt(np.abs(np.diag(cov)))
    symmetric = (np.abs(cov - cov.T) <= _ROUNDING * np.outer(scales, scales)).all()
    if not symmetric or _least_correlation_eigenvalue(cov) < -_ROUNDING:
        raise ValueError(f"cov must be symmetric and positive semi-definite, got {cov.tolist()}")
    return cov


def is_singular(cov: Floats) -> bool:
    """Whether some combination of the coordinates has no variance, up to rounding."""
    return _least_correlation_eigenvalue(cov) < _SINGULAR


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
