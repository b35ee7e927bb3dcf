"""The protocol between `certify` and a model that has a posterior.

`certify` shuffles the rows and hands the model a `Task`. The model fits, and answers with the
`Evidence` that the PAC-Bayes-kl bound needs. It never computes the certificate itself:
`assemble` does, for the SDE too.
"""

import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

from dlm import losses
from dlm.bounds.kl import pac_bayes_kl


def confidence_nats(n: float, delta: float) -> float:
    return math.log(2 * math.sqrt(n) / delta)


class Task(NamedTuple):
    """What is to be certified."""

    loss: losses._Loss  # bounded; a `Log` for a density comes with its scale
    delta: float
    n_prior: int  # so many first rows may shape the prior and the scaling; the rest are counted

    def nats(self, n: int) -> float:
        """What the bound on `n` rows charges for its confidence."""
        return confidence_nats(n, self.delta)


class Evidence(NamedTuple):
    """A posterior's side of the bound."""

    empirical: float  # its mean Gibbs loss on the counted rows, as `task.loss` measures it
    kl: float  # its divergence from the prior, or an upper bound on that
    charges: dict[str, float]  # nats for each choice that the counted rows made, by name
    notes: tuple[str, ...] = ()


@runtime_checkable
class Certifiable(Protocol):
    """A model that `certify(method="pac_bayes")` takes."""

    def _fit_for_bound(self, X: Any, y: Any, task: Task) -> Evidence:
        """Fit on all rows, so that `predict` is the posterior's vote, median or average.

        Refuse a loss for which that prediction has no bound.
        """


def assemble(
    evidence: Evidence, n: int, delta: float, loss_range: tuple[float, float], factor: int
) -> dict[str, Any]:
    """The numbers of a PAC-Bayes certificate. A prediction loses at most `factor` draws."""
    low, high = map(float, loss_range)
    empirical = float(min(max(evidence.empirical, low), high))
    is_in_range = abs(evidence.empirical - empirical) <= 1e-6 * (abs(low) + abs(high))
    if not (is_in_range and evidence.kl > -1e-6):
        raise FloatingPointError(
            f"The posterior gave a loss of {evidence.empirical:g} and a KL of {evidence.kl:g}, "
            "which cannot be right, so there is no certificate. Rescale X and y, or use a hold-out."
        )
    nats = max(evidence.kl, 0) + sum(evidence.charges.values())
    gibbs = high
    if low < high:
        gibbs = pac_bayes_kl(empirical, n, kl=nats, delta=delta, loss_range=(low, high))
    return {
        "bound": min(factor * gibbs, high),  # a factor above 1 is only for losses that start at 0
        "gibbs_bound": gibbs,
        "empirical": empirical,
        "inequality": "PAC-Bayes-kl",
        "terms": {
            "Gibbs loss on the rows": empirical,
            "KL, in nats": float(evidence.kl),
            **{f"{name}, in nats": float(value) for name, value in evidence.charges.items()},
            "Confidence, in nats": confidence_nats(n, delta),
        },
    }
