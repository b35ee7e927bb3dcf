"""Chapter 1."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from dlm import bounds
from dlm.checks._claims.claim import Claim
from dlm.checks.harness import Verdict, at_most


def worst_coin(bound: Callable[[int, int], float], n: int = 200) -> Verdict:
    """The exact failure probability of bound(errors, n), at the worst error rate.

    It is greatest just above one of the values that the bound can take.
    """
    errors = np.arange(n + 1)
    limits = np.array([bound(int(k), n) for k in errors])
    rates = np.nextafter(limits[limits < 1], 2)[:, None]
    failure = np.sum(stats.binom.pmf(errors, n, rates) * (limits < rates), axis=1)
    return at_most(failure, 0.05, "failure probability")


CLAIMS = [
    Claim(
        name="Clopper-Pearson",
        label="thm-clopper-pearson",
        note="A classical bound.",
        function="dlm.bounds.clopper_pearson",
        problem="200 tosses of the worst coin, exactly",
        check=worst_coin,
        right=lambda k, n: bounds.clopper_pearson(k, n, delta=0.05),
        wrong=(
            "half an error fewer",
            lambda k, n: stats.beta.ppf(0.95, k + 0.5, n - k + 0.5) if k < n else 1.0,
        ),
    )
]
