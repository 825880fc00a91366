"""Least squares on arm, scenario and covariates, with HC2 standard errors."""

import warnings

import numpy as np
from statsmodels.regression.linear_model import OLS

from study.analysis.sample import Flags, Floats, Measured

# Below this share of the largest singular value, a direction is rounding noise.
TOLERANCE = 1e-9


class NotEstimable(Exception):
    """Its message is the reason."""


def inverse(predictors: Floats) -> tuple[Floats, Floats]:
    """Return the pseudoinverse, and each row's leverage."""
    solver = np.linalg.pinv(predictors, rtol=TOLERANCE).astype(float)
    return solver, np.einsum("ij,ji->i", predictors, solver)


class Regression:
    """Fitted to the chosen rows of every arm, once for each row of `values`."""

    def __init__(self, measured: Measured, rows: Flags, values: Floats) -> None:
        self._arms = measured.design.arms
        predictors, values = measured.predictors[rows], values[:, rows]
        # A row that is fitted exactly, such as a scenario's only one, says nothing of the arms,
        # and HC2 would divide by zero for it.
        informative = inverse(predictors)[1] < 1 - TOLERANCE
        predictors, self._values = predictors[informative], values[:, informative]
        _, sizes, directions = np.linalg.svd(predictors, full_matrices=False)
        self._basis = directions[sizes > TOLERANCE * sizes.max(initial=0)]
        self.df = len(predictors) - len(self._basis)
        full_rank = predictors @ self._basis.T
        with warnings.catch_warnings(action="ignore"):
            fits = (OLS(one, full_rank, hasconst=True).fit() for one in self._values if self.df)
            self._fits = [(fit.params, fit.cov_HC2) for fit in fits]

    def difference(self, arm: str, control: str) -> tuple[Floats, Floats]:
        """Return each fit's estimate of arm minus control, and its variance."""
        if not self._fits:
            raise NotEstimable("too few participants for the scenarios and covariates")
        weights = np.zeros(self._basis.shape[1])
        weights[[self._arms.index(arm), self._arms.index(control)]] = 1, -1
        reduced = self._basis @ weights
        if np.abs(self._basis.T @ reduced - weights).max() > 1e-6:
            raise NotEstimable("the arms can't be told apart from the scenarios and covariates")
        estimates = np.array([reduced @ coefficients for coefficients, _ in self._fits])
        variances = np.array([reduced @ covariance @ reduced for _, covariance in self._fits])
        if variances.min() <= (TOLERANCE * np.abs(self._values).max()) ** 2:
            raise NotEstimable("no variance is left after the adjustment")
        return estimates, variances
