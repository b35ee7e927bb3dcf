"""Chapter 16."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from dlm.checks._claims.claim import Claim
from dlm.checks.harness import Verdict, at_most


def _coins(last: Callable[[float], float]) -> Verdict:
    errors = np.arange(101)[:, None]
    rates = np.geomspace(0.001, 0.9, 400)
    c = np.log(20) / 100
    limits = errors / 100 + np.sqrt(2 * errors / 100 * c) + last(c)
    fails = np.sum(stats.binom.pmf(errors, 100, rates) * (rates > limits), axis=0)
    return at_most(fails, 0.05, "failure probability")


CLAIMS = [
    Claim(
        name="A bound that shrinks with the loss",
        label="prop-small-loss",
        note="A relaxation of the kl bound, which the reader repairs.",
        problem="100 tosses of 400 coins, exactly",
        check=_coins,
        right=lambda c: 2 * c,
        wrong=("no last term", lambda c: 0),
    ),
]
