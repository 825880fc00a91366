"""Multiple imputation by Bayesian linear regression."""

from collections.abc import Collection

import numpy as np
from scipy import special

from study.stats.arrays import Floats
from study.stats.pairs import Assignment
from study.stats.randomisation import runif_after_set_seed
from study.stats.regression import inverse
from study.stats.small_samples import FEWEST_IMPUTATION_DF, IMPUTATIONS

SEED = 1


def impute(
    people: Assignment, values: Floats, refused: Collection[str], *, adjusted: bool = True
) -> Floats:
    """Return the values, completed anew in each row. The arms in `refused` keep their NaNs.

    The model has arm, scenario and covariates, and a residual variance for each arm. Values are
    not rounded or clipped to the scale, since that would bias the means.
    """
    observed, arms = ~np.isnan(values), len(people.in_arm)
    completed = np.tile(values, (IMPUTATIONS, 1))
    if observed.all() or not observed.any():
        return completed
    predictors = people.predictors[:, : None if adjusted else arms].copy()
    # Centred, a scenario that nobody completed is taken for an average one.
    predictors[:, arms:] -= predictors[observed, arms:].mean(axis=0)
    membership, seen = predictors[:, :arms], values[observed]
    solver, leverage = inverse(predictors[observed])
    residuals = seen - predictors[observed] @ (solver @ seen)
    df = (1 - leverage) @ membership[observed]
    if adjusted and (membership[observed] @ df < FEWEST_IMPUTATION_DF - 0.01).any():
        return impute(people, values, refused, adjusted=False)
    usable = df > 0.99

    draws = runif_after_set_seed(SEED)(IMPUTATIONS * (arms + len(observed)))
    draws = draws.reshape(IMPUTATIONS, -1)
    squares = residuals**2 @ membership[observed]
    chi_squared = 2 * special.gammaincinv(np.where(usable, df, 1) / 2, draws[:, :arms])
    sds = np.sqrt(squares / chi_squared) * usable
    noise = special.ndtri(draws[:, arms:]) * (sds @ membership.T)
    # Refitting to perturbed values draws the coefficients from their posterior.
    coefficients = (seen + noise[:, observed]) @ solver.T
    usable &= [arm not in refused for arm in people.in_arm]
    filled = ~observed & (membership @ usable > 0)
    completed[:, filled] = coefficients @ predictors[filled].T + noise[:, filled]
    return completed
