"""What a user would fit otherwise: a Gaussian process, boosted trees, splines or plain k-NN."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer


class MaternProcess:
    """Matérn 5/2 with a length scale for each column, by marginal likelihood.

    It is scikit-learn's ``ConstantKernel() * Matern(nu=2.5) + WhiteKernel()`` on standardised
    data, without the n × n × d array of derivatives that makes that one slow.
    """

    def fit(self, X, y):
        self.units = X.mean(axis=0), X.std(axis=0), y.mean(), y.std()
        self.X, self.y = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
        start = np.r_[0.0, np.log(0.1), np.full(X.shape[1], np.log(X.shape[1]) / 2)]
        bounds = [(np.log(1e-5), np.log(1e5))] * len(start)
        self.logs = minimize(self.cost, start, jac=True, bounds=bounds, tol=1e-6).x
        self.cost(self.logs)
        return self

    def cost(self, logs):
        (height, noise), Z = np.exp(logs[:2]), np.sqrt(5) * self.X / np.exp(logs[2:])
        r = cdist(Z, Z)
        decay = height * np.exp(-r)
        slope = (1 + r) * decay
        K = slope + r * r * decay / 3
        factor = cholesky(K + noise * np.eye(len(K)), lower=True, check_finite=False)
        self.alpha = cho_solve((factor, True), self.y, check_finite=False)
        half = lapack.dpotri(factor, lower=True)[0]
        W = half + np.tril(half, -1).T - np.outer(self.alpha, self.alpha)
        slope *= W
        lengths = 2 * (slope.sum(axis=1) @ Z**2 - np.sum(Z * (slope @ Z), axis=0)) / 3
        gradient = np.r_[np.vdot(W, K), noise * np.trace(W), lengths] / 2
        return self.y @ self.alpha / 2 + np.log(factor.diagonal()).sum(), gradient

    def predict(self, X):
        x_mean, x_sd, y_mean, y_sd = self.units
        scale = np.sqrt(5) / np.exp(self.logs[2:])
        r = cdist(scale * (X - x_mean) / x_sd, scale * self.X)
        return y_mean + y_sd * np.exp(self.logs[0] - r) * (1 + r + r * r / 3) @ self.alpha


def grid_search(powers=9, n_jobs=None):
    grid = {"n_neighbors": 2 ** np.arange(powers)}
    peer = KNeighborsRegressor()
    return GridSearchCV(peer, grid, scoring="neg_mean_squared_error", n_jobs=n_jobs)


def trees():
    return HistGradientBoostingRegressor(random_state=0)


def splines():
    return make_pipeline(SplineTransformer(n_knots=10), RidgeCV(np.logspace(-3, 3, 13)))
