"""Least squares on arm, scenario and covariates, with HC2 standard errors."""

from collections.abc import Callable, Sequence

import numpy as np

from study.stats.arrays import Flags, Floats
from study.stats.contrasts import NotEstimable

# Below this share of the largest singular value, a direction is rounding noise.
TOLERANCE = 1e-9


def inverse(predictors: Floats) -> tuple[Floats, Floats]:
    """Return the pseudoinverse, and each row's leverage."""
    solver = np.linalg.pinv(predictors, rtol=TOLERANCE).astype(float)
    return solver, np.einsum("ij,ji->i", predictors, solver)


class Regression:
    """A model of the chosen rows of every arm, which any number of sets of values can share.

    statsmodels would decompose the same predictors again for each of a hundred imputations.
    """

    def __init__(self, arms: Sequence[str], predictors: Floats, rows: Flags) -> None:
        self._arms, self._rows, self._predictors = arms, rows, predictors[rows]
        self._solver, leverage = inverse(self._predictors)
        self.df = round(len(leverage) - leverage.sum())
        # HC2 would divide by zero for a row that is fitted exactly, such as a scenario's only one.
        self._exact = leverage >= 1 - TOLERANCE
        self._unexplained = np.where(self._exact, np.inf, 1 - leverage)

    def difference(self, arm: str, control: str, values: Floats) -> tuple[Floats, Floats]:
        """Return arm minus control, and its variance, for each row of `values`."""
        varying = self._rows & (values != values[0]).any(axis=0)
        return self.refitting(arm, control, values[0], varying)(values[:, varying])

    def refitting(
        self, arm: str, control: str, values: Floats, varying: Flags
    ) -> Callable[[Floats], tuple[Floats, Floats]]:
        """Return `difference` as a function of the varying people's values alone.

        Imputations differ only in the missing, so everyone else's part is summed once.
        """
        if not self.df:
            raise NotEstimable("too few participants for the scenarios and covariates")
        wanted = np.zeros(self._predictors.shape[1])
        wanted[[self._arms.index(arm), self._arms.index(control)]] = 1, -1
        weights = np.where(self._exact, 0, wanted @ self._solver)
        if np.abs(weights @ self._predictors - wanted).max() > 1e-6:
            raise NotEstimable("the arms can't be told apart from the scenarios and covariates")
        values, varying = values[self._rows], varying[self._rows]
        residuals = values - self._predictors @ (self._solver @ values)
        shares = weights**2 / self._unexplained
        fixed = np.where(varying, 0, shares)
        # The fixed people's sum of squares is a quadratic in the change of the coefficients.
        constant, linear = fixed @ residuals**2, (fixed * residuals) @ self._predictors
        quadratic = np.zeros((len(wanted), len(wanted)))
        if varying.any():
            weighted = self._predictors * np.sqrt(fixed)[:, None]
            quadratic = weighted.T @ weighted
        predictors, solver = self._predictors[varying], self._solver[:, varying]

        def refit(own: Floats) -> tuple[Floats, Floats]:
            change = own - values[varying]
            moved = change @ solver.T
            left = residuals[varying] + change - moved @ predictors.T
            variances = constant + ((moved @ quadratic - 2 * linear) * moved).sum(axis=1)
            variances += left**2 @ shares[varying]
            if variances.min() <= (TOLERANCE * np.abs(own).max(initial=np.abs(values).max())) ** 2:
                raise NotEstimable("no variance is left after the adjustment")
            return values @ weights + change @ weights[varying], variances

        return refit
