"""Least squares on arm, scenario and covariates, with HC2 standard errors."""

import numpy as np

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
    """Fitted to the chosen rows of every arm, once for each row of `values`.

    statsmodels would decompose the same predictors again for each of a hundred imputations.
    """

    def __init__(self, measured: Measured, rows: Flags, values: Floats) -> None:
        self._arms, self._predictors = measured.design.arms, measured.predictors[rows]
        self._values = values[:, rows]
        self._solver, leverage = inverse(self._predictors)
        self.df = round(len(leverage) - leverage.sum())
        residuals = self._values - self._values @ self._solver.T @ self._predictors.T
        # HC2 would divide by zero for a row that is fitted exactly, such as a scenario's only one.
        self._exact = leverage >= 1 - TOLERANCE
        self._squares = residuals**2 / np.where(self._exact, np.inf, 1 - leverage)

    def difference(self, arm: str, control: str) -> tuple[Floats, Floats]:
        """Return each fit's estimate of arm minus control, and its variance."""
        if not self.df:
            raise NotEstimable("too few participants for the scenarios and covariates")
        wanted = np.zeros(self._predictors.shape[1])
        wanted[[self._arms.index(arm), self._arms.index(control)]] = 1, -1
        weights = np.where(self._exact, 0, wanted @ self._solver)
        if np.abs(weights @ self._predictors - wanted).max() > 1e-6:
            raise NotEstimable("the arms can't be told apart from the scenarios and covariates")
        variances = self._squares @ weights**2
        if variances.min() <= (TOLERANCE * np.abs(self._values).max()) ** 2:
            raise NotEstimable("no variance is left after the adjustment")
        return self._values @ weights, variances
