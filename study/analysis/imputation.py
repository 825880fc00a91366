"""Multiple imputation by Bayesian linear regression, and Rubin's rules."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from study.analysis.sample import Floats, OutcomeData
from study.protocol.analysis_spec import FEWEST_IMPUTATION_DF, FEWEST_TO_IMPUTE_FROM, IMPUTATIONS
from study.stats.r_random import runif_after_set_seed
from study.stats.regression import inverse
from study.stats.summaries import is_constant

SEED = 1

Moments = tuple[Floats, Floats, int]


@dataclass(frozen=True)
class Pooled:
    estimate: float
    se: float
    df: float


def refusal(data: OutcomeData, arm: str) -> str | None:
    """Say why nothing is imputed in an arm, if that is so."""
    if not data.design.guards_small_samples:
        return None
    if len(seen := data.cell(arm)) < FEWEST_TO_IMPUTE_FROM:
        return f"{arm} has under {FEWEST_TO_IMPUTE_FROM} values to impute from"
    return f"{arm} has no variance to impute from" if is_constant(seen) else None


def impute(data: OutcomeData, *, adjusted: bool = True) -> Floats:
    """Return the values, completed anew in each row. An arm with a `refusal` keeps its NaNs.

    The model has arm, scenario and covariates, and a residual variance for each arm. Values are
    not rounded or clipped to the scale, since that would bias the means.
    """
    observed, arms = data.observed, len(data.design.arms)
    completed = np.tile(data.values, (IMPUTATIONS, 1))
    if observed.all() or not observed.any():
        return completed
    predictors = data.predictors[:, : None if adjusted else arms].copy()
    # Centred, a scenario that nobody completed is taken for an average one.
    predictors[:, arms:] -= predictors[observed, arms:].mean(axis=0)
    membership, values = predictors[:, :arms], data.values[observed]
    solver, leverage = inverse(predictors[observed])
    residuals = values - predictors[observed] @ (solver @ values)
    df = (1 - leverage) @ membership[observed]
    if adjusted and (membership[observed] @ df < FEWEST_IMPUTATION_DF - 0.01).any():
        return impute(data, adjusted=False)
    usable = df > 0.99

    draws = runif_after_set_seed(SEED)(IMPUTATIONS * (arms + len(observed)))
    draws = draws.reshape(IMPUTATIONS, -1)
    squares = residuals**2 @ membership[observed]
    chi_squared = 2 * special.gammaincinv(np.where(usable, df, 1) / 2, draws[:, :arms])
    sds = np.sqrt(squares / chi_squared) * usable
    noise = special.ndtri(draws[:, arms:]) * (sds @ membership.T)
    # Refitting to perturbed values draws the coefficients from their posterior.
    coefficients = (values + noise[:, observed]) @ solver.T
    usable &= [not refusal(data, arm) for arm in data.design.arms]
    filled = ~observed & (membership @ usable > 0)
    completed[:, filled] = coefficients @ predictors[filled].T + noise[:, filled]
    return completed


def pool(estimates: Floats, variances: Floats, complete_df: float) -> Pooled:
    """Rubin's rules, with the degrees of freedom of Barnard and Rubin (1999)."""
    count = len(estimates)
    between = (1 + 1 / count) * estimates.var(ddof=1)
    total = variances.mean() + between
    lost = between / total
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - lost)
    df = 1 / (lost**2 / (count - 1) + 1 / observed_df)
    return Pooled(float(estimates.mean()), float(np.sqrt(total)), float(df))


def pooled_welch(values: Floats, control_values: Floats) -> Pooled:
    """Each has a row for each imputation."""
    return welch_of_moments(*(moments(np.empty(0), cell) for cell in (values, control_values)))


def moments(seen: Floats, imputed: Floats) -> Moments:
    """Return an arm's mean and variance in each imputation, and its size."""
    count, centre = len(seen) + imputed.shape[1], seen.sum() / max(len(seen), 1)
    means = (seen.sum() + imputed.sum(axis=1)) / count
    squares = ((seen - centre) ** 2).sum() + len(seen) * (means - centre) ** 2
    return means, (squares + ((imputed - means[:, None]) ** 2).sum(axis=1)) / (count - 1), count


def welch_of_moments(arm: Moments, control: Moments) -> Pooled:
    shares = [(variances / count, count) for _, variances, count in (arm, control)]
    variances = shares[0][0] + shares[1][0]
    dfs = variances**2 / sum(share**2 / (count - 1) for share, count in shares)
    return pool(arm[0] - control[0], variances, dfs.mean())
