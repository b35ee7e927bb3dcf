"""Likelihoods for counts."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from dlm.gp import quadrature
from dlm.gp.likelihoods import LOG_2PI, Array, Terms, softplus

_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = special.roots_legendre(64)


def _typical_rate(y: Array) -> Array:
    return (y.sum() + 0.5) / len(y) if len(y) else np.ones(())


def are_spread(y: Array) -> bool:
    """Whether the counts vary far more than they would at one rate."""
    return bool(len(y) and y.var() > 2 * y.mean())


def are_large(y: Array) -> bool:
    """Whether they are also so large that their logarithms are nearly real numbers."""
    return are_spread(y) and bool(np.quantile(y, 0.25) >= 10)


class Poisson(ABC):
    """y ~ Poisson(rate(f)), for an increasing link `rate`."""

    step: float  # the widest spacing in f that resolves the bend of the link

    @abstractmethod
    def log_prob(self, y: Array, f: Array) -> tuple[Array, Array]:
        """log p(y | f) + log y!, and its slope in f."""

    @abstractmethod
    def peak(self, y: Array, mean: Array, var: Array) -> tuple[Array, Array]:
        """Where p(y | f) N(f; mean, var) is highest, and the curvature of its log there."""

    @abstractmethod
    def rate(self, f: Array) -> Array: ...

    @abstractmethod
    def latent(self, rate: Array) -> Array:
        """The inverse of the link."""

    @abstractmethod
    def expected_rate(self, mean: Array, var: Array) -> Terms:
        """E rate(f), which is the mean of y."""

    @abstractmethod
    def rate_variance(self, mean: Array, var: Array) -> Array: ...

    @abstractmethod
    def expected_log(self, y: Array, mean: Array, var: Array, noise: float) -> Terms: ...

    @abstractmethod
    def start(self, y: Array) -> tuple[float, float]: ...

    def log_at(self, y: Array, f: Array, noise: float) -> tuple[Array, Array]:
        value, slope = self.log_prob(y, f)
        return value - special.gammaln(y + 1), slope

    def log_expected(self, y: Array, mean: Array, var: Array, noise: float) -> Terms:
        peak = self.peak(y, mean, var)
        log_p = Terms(*quadrature.log_expectation(self.log_prob, y, mean, var, peak, self.step))
        return log_p._replace(value=np.minimum(log_p.value - special.gammaln(y + 1), 0))

    def cdf(self, count: Array, mean: Array, var: Array) -> Array:
        """P(y <= count).

        Given f it falls from 1 to 0 over a window of f. Gauss-Legendre nodes on the overlap of
        that window with the Gaussian's bulk resolve both factors, whichever is narrower.
        """
        sd, shape = np.sqrt(var), count + 1
        window = special.gammaincinv(shape, 1e-12), special.gammainccinv(shape, 1e-12)
        low, high = (np.clip((self.latent(rate) - mean) / sd, -7.5, 7.5) for rate in window)
        half = (high - low) / 2
        z = low[:, None] + half[:, None] * (_LEGENDRE_NODES + 1)
        given_f = special.gammaincc(shape[:, None], self.rate(mean[:, None] + sd[:, None] * z))
        inside = (given_f * np.exp(-0.5 * (z * z + LOG_2PI))) @ _LEGENDRE_WEIGHTS
        return special.ndtr(low) + half * inside

    def quantile(self, level: float, mean: Array, var: Array) -> Array:
        """The least count whose `cdf` reaches `level`, by bisection."""
        slack = (1 - level) / 2  # half for a high rate, half for a high count at that rate
        rate = np.minimum(self.rate(mean - special.ndtri(slack) * np.sqrt(var)), 2.0**51)
        low, high = np.full(len(mean), -1.0), np.ceil(rate + np.sqrt(rate / slack))  # Chebyshev
        while len(rows := np.flatnonzero(high - low > 1)):
            middle = np.floor((low[rows] + high[rows]) / 2)
            reached = self.cdf(middle, mean[rows], var[rows]) >= level
            high[rows[reached]], low[rows[~reached]] = middle[reached], middle[~reached]
        return high


def _wright_omega(x: Array) -> Array:
    """The w with w + log w = x, to six digits: two Newton steps, far quicker than SciPy's."""
    x = np.maximum(x, -600)
    w = softplus(x)
    w *= 1 - np.log1p(w) / (2 + w)
    for _ in range(2):
        w *= (1 + x - np.log(w)) / (1 + w)
    return w


class PoissonExp(Poisson):
    """rate = exp(f)."""

    step = 0.4

    def rate(self, f: Array) -> Array:
        return np.exp(np.minimum(f, 600))  # finite, so that a zero weight gives a zero term

    def latent(self, rate: Array) -> Array:
        return np.log(rate)

    def expected_rate(self, mean: Array, var: Array) -> Terms:
        average = self.rate(mean + var / 2)
        return Terms(average, average, average / 2)

    def rate_variance(self, mean: Array, var: Array) -> Array:
        return self.rate(2 * (mean + var)) * -np.expm1(-var)

    def log_prob(self, y: Array, f: Array) -> tuple[Array, Array]:
        rate = self.rate(f)
        value = y * f
        value -= rate
        return value, np.subtract(y, rate, out=rate)

    def peak(self, y: Array, mean: Array, var: Array) -> tuple[Array, Array]:
        # The root of y - exp(f) = (f - mean) / var. Each form avoids the other's cancellation.
        omega = _wright_omega(mean + var * y + np.log(var))
        mode = np.where(omega < 1, mean + var * y - omega, np.log(np.maximum(omega, 1) / var))
        return mode, (1 + omega) / var

    def expected_log(self, y: Array, mean: Array, var: Array, noise: float) -> Terms:
        average = self.rate(mean + var / 2)
        return Terms(y * mean - average - special.gammaln(y + 1), y - average, -average / 2)

    def start(self, y: Array) -> tuple[float, float]:
        if are_large(y):
            return float(np.log(y + 0.5).mean()), float(np.log(y + 0.5).var())
        return float(np.log(_typical_rate(y))), 1.0


class PoissonSoftplus(Poisson):
    """rate = log(1 + exp(f))."""

    step = 0.7

    def rate(self, f: Array) -> Array:
        return softplus(f)

    def latent(self, rate: Array) -> Array:
        return rate + np.log(-np.expm1(-rate))

    def expected_rate(self, mean: Array, var: Array) -> Terms:
        def link(_: Array, f: Array) -> tuple[Array, Array]:
            return softplus(f), special.expit(f)

        return Terms(*quadrature.expectation(link, mean, mean, var, self.step))

    def rate_variance(self, mean: Array, var: Array) -> Array:
        def square(center: Array, f: Array) -> tuple[Array, Array]:
            deviation = softplus(f) - center
            return deviation**2, 2 * deviation * special.expit(f)

        average = self.expected_rate(mean, var).value
        return quadrature.expectation(square, average, mean, var, self.step)[0]

    def _link(self, f: Array) -> tuple[Array, Array, Array, Array]:
        """The rate, its logarithm, and the slopes of both. Below -40 the rate is exp(f)."""
        above = np.maximum(f, -40)
        rate = softplus(above)
        slope = -np.expm1(-rate)
        return rate, np.log(rate) + (f - above), slope, slope / rate

    def log_prob(self, y: Array, f: Array) -> tuple[Array, Array]:
        rate, log_rate, slope, log_slope = self._link(f)
        return y * log_rate - rate, y * log_slope - slope

    def _derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        _, _, slope, log_slope = self._link(f)
        second = y * log_slope * (1 - slope - log_slope) - slope * (1 - slope)
        return y * log_slope - slope, np.minimum(second, 0)

    def peak(self, y: Array, mean: Array, var: Array) -> tuple[Array, Array]:
        return quadrature.find_peak(self._derivatives, y, mean, var)

    def expected_log(self, y: Array, mean: Array, var: Array, noise: float) -> Terms:
        value, d_mean, d_var = quadrature.expectation(self.log_prob, y, mean, var, self.step)
        return Terms(value - special.gammaln(y + 1), d_mean, d_var)

    def start(self, y: Array) -> tuple[float, float]:
        return float(self.latent(_typical_rate(y))), float(max(y.var(), 1)) if len(y) else 1.0


LINKS: dict[str, Poisson] = {"exp": PoissonExp(), "softplus": PoissonSoftplus()}
