"""Certify a model that has a posterior, with rows that the posterior has seen."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dlm import _arrays, bounds, losses
from dlm._estimator import earlier_steps
from dlm.bounds.evidence import Certifiable, Task
from dlm.bounds.kl import in_range
from dlm.certification import alone, rows, scoring
from dlm.certification.parts import has_own_code

_BY_JENSEN = (
    "The Gibbs bound is for a fresh draw from the posterior at each row. The model averages over "
    "the posterior, which by Jensen's inequality does no worse."
)
_DOUBLED = (
    "The Gibbs bound is for a fresh draw from the posterior at each row. The model takes the "
    "posterior's {}, whose loss is at most twice that."
)


def findings(
    model: Any, loss: losses._Loss, delta: float, shuffled: rows.Part, n_prior: int
) -> dict[str, Any]:
    """Fit the model on all rows. Return the fields of a certificate, from the last of them."""
    steps, last = _steps_and_last(model)
    y, n = shuffled.y, len(shuffled.y) - n_prior
    if isinstance(loss, losses.Log) and _has_density(last):
        loss = scoring.with_scale(loss, y[:n_prior])
    task = Task(loss, delta, n_prior)
    with rows.noting(f"certify was fitting, with a random {n_prior} rows for the prior."):
        evidence = last._fit_for_bound(_transformed(steps, shuffled, n_prior), y, task)
    scorer = scoring.scorer(model, loss, y)

    low, high = float(scorer.low), float(scorer.high)
    found = evidence.empirical + scorer.shift
    empirical = float(np.clip(found, low, high))
    if not (abs(found - empirical) <= 1e-6 * (abs(low) + abs(high)) and evidence.kl > -1e-6):
        raise FloatingPointError(
            f"The posterior gave a loss of {found:g} and a KL of {evidence.kl:g}, which cannot be "
            "right, so there is no certificate. Rescale X and y, or use method='holdout'."
        )
    nats = max(evidence.kl, 0) + sum(evidence.charges.values())
    if low < high:
        gibbs = bounds.pac_bayes_kl(empirical, n, kl=nats, delta=delta, loss_range=(low, high))
    else:
        gibbs = high
    if isinstance(loss, losses.Log | losses.Brier):
        bound, step = gibbs, _BY_JENSEN
    else:
        bound = in_range(2 * gibbs / high, 0, high)
        step = _DOUBLED.format("vote" if is_classifier(last) else "median")
    assumptions = alone.assumptions(steps, n)
    if is_classifier(last) and len(np.unique(y[:n_prior])) < 2:
        # The counted rows named the classes, so the note about other labels would not be true.
        assumptions += ("y takes no values but {!r} and {!r}".format(*last.classes_.tolist()),)
        scorer = scorer._replace(class_note=None)
    return {
        **scorer.fields((step, *evidence.notes)),
        "bound": bound,
        "gibbs_bound": gibbs,
        "empirical": empirical,
        "inequality": "PAC-Bayes-kl",
        "terms": {
            "Gibbs loss on the rows": empirical,
            "KL, in nats": float(evidence.kl),
            **{f"{name}, in nats": float(value) for name, value in evidence.charges.items()},
            "Confidence, in nats": task.nats(n),
        },
        "assumptions": assumptions,
    }


def _has_density(model: Any) -> bool:
    return is_regressor(model) and not get_tags(model).target_tags.positive_only


def _steps_and_last(model: Any) -> tuple[list[Any], Any]:
    """The transformers before the model itself, through any nesting of pipelines."""
    last = model
    while isinstance(last, Pipeline):
        last = last[-1]
    if not isinstance(last, Certifiable):
        raise TypeError(
            f"method='pac_bayes' needs a model with a posterior, and {type(last).__name__} has "
            "none. Use one of dlm's classifiers or regressors, alone or as the last step of a "
            "pipeline. method='holdout' takes any estimator, also a search or OneVsRestClassifier."
        )
    return earlier_steps(model), last


def _transformed(steps: list[Any], part: rows.Part, n_prior: int) -> Any:
    """Fit each step on the prior's rows, and apply it to all. It must treat each row alone."""
    for step in steps:
        name = type(step).__name__
        if n_prior == 0 and get_tags(step).requires_fit:
            raise ValueError(
                f"With train_size=0 every row is counted, so none is left for {name} to learn "
                "from. Pass train_size > 0, or transform X by constants fixed beforehand."
            )
        step.fit(*part.take(np.arange(n_prior or 1)))  # a step that learns nothing sees one row

        def transform(X: Any, y: np.ndarray, step: Any = step) -> Any:
            return _arrays.copied(step.transform(X))  # or the step could reuse its output

        with rows.noting("The counted rows may hold values that the prior's rows lack."):
            together = transform(*part.fresh())
        # A component of PCA may be all rounding, so a known step has some slack across columns.
        shared = 0 if has_own_code(step) else 1e-10
        if not alone.agrees(transform, part, together, alone.tried(step, len(part.y), 5), shared):
            raise ValueError(
                f"{name} gives a row a value that changes with the other rows, or at random, so "
                "the rows would not be independent. Use a step that treats each row alone."
            )
        part = part._replace(X=together.tocsr() if sparse.issparse(together) else together)
    return part.X
