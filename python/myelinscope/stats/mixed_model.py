"""A linear mixed model with a random intercept and slope per animal: y ~ x + (x | animal) in each group, by REML.

Each animal's least-squares fit is a sufficient statistic. Fitting the model to those gives the estimates of lme4 or
statsmodels' MixedLM, in a time that is independent of the number of fibers.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from myelinscope.arrays import FloatArray
from myelinscope.stats.comparisons import MIN_RELATIVE_RANGE, Estimate, estimate_difference


class LineFit(NamedTuple):
    """One animal's least-squares line."""

    coefficients: FloatArray
    """The intercept and the slope."""
    covariance: FloatArray
    """The (2, 2) covariance of the coefficients, in units of the residual variance."""
    residual_ss: float
    df: int

    @classmethod
    def fit(cls, x: FloatArray, y: FloatArray) -> "LineFit | None":
        """Regress the (N,) values `y` on `x`. Return None if N < 3 or `x` is constant."""
        if len(x) < 3 or np.ptp(x) < 1e-4:
            return None
        design = np.column_stack([np.ones(len(x)), x])
        covariance = np.linalg.inv(design.T @ design)
        coefficients = covariance @ (design.T @ y)
        return cls(coefficients, covariance, float(np.square(y - design @ coefficients).sum()), len(x) - 2)

    def subtract(self, other: "LineFit") -> "LineFit":
        """Return the fit of this line minus `other`."""
        return LineFit(
            self.coefficients - other.coefficients,
            self.covariance + other.covariance,
            self.residual_ss + other.residual_ss,
            self.df + other.df,
        )


def compare_lines(a: Mapping[str, LineFit], b: Mapping[str, LineFit], paired: bool) -> list[Estimate]:
    """Return the differences in intercept and in slope between the groups `a` and `b`, each a line per animal name.

    Each group has its own variances, and the degrees of freedom count animals, both as in Welch's test. If `paired`,
    the model also has a fixed line for each animal, which leaves the differences within animals.
    """
    groups = [[*a.values()], [*b.values()]]
    if paired:
        groups = [[b[animal].subtract(line) for animal, line in a.items() if animal in b]]
    sizes = len(groups[0]), len(groups[-1])
    if min(sizes) < 2 or min(sum(line.residual_ss for line in lines) for lines in groups) < MIN_RELATIVE_RANGE**2:
        return [Estimate(*sizes, np.nan)] * 2
    samples = [_synthesize_samples(*fit_group_effects(lines), len(lines)) for lines in groups]
    if paired:
        samples.insert(0, np.zeros_like(samples[0]))
    return [estimate_difference(first, second, paired) for first, second in zip(*samples, strict=True)]


def _synthesize_samples(means: FloatArray, errors: FloatArray, size: int) -> FloatArray:
    """Return (len(means), size) samples with these `means` and standard `errors`.

    scipy's t tests give intervals and degrees of freedom for samples, but not for summary statistics.
    """
    return np.asarray(means[:, None] + np.outer(errors * np.sqrt(size), scipy.stats.zscore(np.arange(size), ddof=1)))


def fit_group_effects(lines: Sequence[LineFit]) -> tuple[FloatArray, FloatArray]:
    """Return the fixed intercept and slope for the `lines` of one group's animals, and their standard errors."""
    y = np.array([line.coefficients for line in lines])
    within = np.array([line.covariance for line in lines])
    residual_ss = sum(line.residual_ss for line in lines)
    df = sum(line.df for line in lines)
    scale = np.sqrt(y.var(axis=0) / (residual_ss / df) + within.mean(axis=0).diagonal())  # Starts near the optimum.
    df += y.size - 2

    def evaluate_deviance(root: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the REML deviance, the effects and their variances, for a Cholesky `root` of the random effects."""
        lower = scale[:, None] * [[root[0], 0], [root[1], root[2]]]
        weights = np.linalg.inv(lower @ lower.T + within)
        information = weights.sum(axis=0)
        effects = np.linalg.solve(information, np.einsum("nij,nj->i", weights, y))
        residuals = y - effects
        total = residual_ss + np.einsum("ni,nij,nj->", residuals, weights, residuals)
        deviance = (
            np.linalg.slogdet(information)[1] - np.linalg.slogdet(weights)[1].sum() + df * np.log(total / residual_ss)
        )
        return deviance, effects, np.linalg.inv(information).diagonal() * total / df

    optimum = scipy.optimize.minimize(
        lambda root: evaluate_deviance(root)[0], [1, 0, 1], method="BFGS", options={"eps": 1e-6, "gtol": 1e-4}
    )
    _, effects, variances = evaluate_deviance(optimum.x)
    return effects, np.sqrt(variances)
