"""The KL divergence between two coins, its inverses, and the bounds stated with it."""

import math

from dlm._core import arguments
from dlm.bounds._forms import is_published


def _log_ratio(a: float, b: float, difference: float) -> float:
    """log(a / b), given a - b. It keeps its digits when a is close to b."""
    return math.log1p(difference / b) if abs(difference) < b / 2 else math.log(a) - math.log(b)


def _kl_terms(q: float, p: float) -> tuple[float, float]:
    heads = 0.0 if q == 0 else math.inf if p == 0 else q * _log_ratio(q, p, q - p)
    tails = 0.0 if q == 1 else math.inf if p == 1 else (1 - q) * _log_ratio(1 - q, 1 - p, p - q)
    return heads, tails


def binary_kl(q: float, p: float) -> float:
    r""":math:`\mathrm{kl}(q \| p) = q \log\frac{q}{p} + (1-q) \log\frac{1-q}{1-p}`."""
    q = arguments.number("q", q, 0, 1, "[]")
    p = arguments.number("p", p, 0, 1, "[]")
    return max(sum(_kl_terms(q, p)), 0.0)


def _invert(q: float, budget: float, outer: float) -> float:
    """Bisect from q toward `outer`, which moves only to points surely past the budget."""
    inner = q = arguments.number("q", q, 0, 1, "[]", "Scale the loss to [0, 1] first.")
    if (budget := arguments.number("budget", budget, 0, math.inf, "[]")) == 0:
        return q
    while (middle := (inner + outer) / 2) not in (inner, outer):
        heads, tails = _kl_terms(q, middle)
        if heads + tails - 1e-12 * (abs(heads) + abs(tails)) > budget:
            outer = middle
        else:
            inner = middle
    return outer


def kl_inverse_upper(q: float, budget: float) -> float:
    r"""The largest :math:`p` with :math:`\mathrm{kl}(q \| p) \le` `budget`, rounded up."""
    return _invert(q, budget, 1.0)


def kl_inverse_lower(q: float, budget: float) -> float:
    r"""The smallest :math:`p` with :math:`\mathrm{kl}(q \| p) \le` `budget`, rounded down."""
    return _invert(q, budget, 0.0)


def inverse_with_slopes(q: float, budget: float) -> tuple[float, float, float]:
    """`kl_inverse_upper`, and its derivatives in `q` and in `budget`, to train on a bound.

    They come from differentiating kl(q || p) = budget. Both q and p are kept off 0 and 1.
    """
    q = min(max(q, 1e-300), 1 - 1e-9)
    p = min(kl_inverse_upper(q, budget), 1 - 1e-12)
    d_budget = p * (1 - p) / (p - q)
    return p, d_budget * (math.log(p / (1 - p)) - math.log(q / (1 - q))), d_budget


def in_range(share: float, low: float, high: float) -> float:
    """Carry an upper bound from [0, 1] to [low, high], rounding up."""
    return float(min(low + share * (high - low) + 4 * math.ulp(abs(low) + abs(high)), high))


def _kl_bound(empirical: float, nats: float, n: int, loss_range: tuple[float, float]) -> float:
    low, high = arguments.interval("loss_range", loss_range)
    hint = "Pass the least and greatest possible loss as loss_range."
    share = (arguments.number("empirical", empirical, low, high, "[]", hint) - low) / (high - low)
    return in_range(kl_inverse_upper(share, nats / n), low, high)


def holdout_kl(
    empirical: float, n: int, *, delta: float, loss_range: tuple[float, float] = (0, 1)
) -> float:
    """A bound on the risk of one fixed predictor, :prf:ref:`thm-one-predictor`."""
    nats = -math.log(arguments.failure_probability(delta))
    return _kl_bound(empirical, nats, arguments.integer("n", n), loss_range)


def pac_bayes_kl(
    empirical: float,
    n: int,
    *,
    kl: float,
    delta: float,
    loss_range: tuple[float, float] = (0, 1),
    form: str = "sharper",
) -> float:
    r"""A bound on the Gibbs risk of a posterior, :prf:ref:`thm-pac-bayes-kl`.

    `empirical` is the posterior's mean loss on the `n` rows, and `kl` is its divergence from a
    prior that was fixed before they were seen. The budget is
    :math:`(\mathrm{KL} + \log(2\sqrt{n}/\delta))/n`. The talk's form has :math:`n + 1` for
    :math:`2\sqrt n`.
    """
    n = arguments.integer("n", n)
    kl = arguments.number("kl", kl, 0, math.inf, "[]")
    moment = n + 1 if is_published(form) else 2 * math.sqrt(n)
    nats = kl + math.log(moment) - math.log(arguments.failure_probability(delta))
    return _kl_bound(empirical, nats, n, loss_range)
