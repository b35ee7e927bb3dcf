"""Direct loss minimization and PAC-Bayes: models, bounds and certificates."""

import importlib
from types import ModuleType

from dlm import bounds, datasets, losses, margin
from dlm._floored import FlooredClassifier
from dlm._public import _restore as _restore
from dlm.bounds.certificate import Certificate
from dlm.certification import certify
from dlm.ctm.estimator import CorrelatedTopicModel
from dlm.gp.estimators import SparseGPClassifier, SparseGPPoissonRegressor, SparseGPRegressor
from dlm.gp.exact_estimator import ExactGPRegressor
from dlm.margin.maxent import MaxEntClassifier
from dlm.margin.svc import PACBayesSVC

__version__ = "0.1.0"

__all__ = [
    "Certificate",
    "CorrelatedTopicModel",
    "ExactGPRegressor",
    "FlooredClassifier",
    "MaxEntClassifier",
    "PACBayesSVC",
    "SparseGPClassifier",
    "SparseGPPoissonRegressor",
    "SparseGPRegressor",
    "bounds",
    "certify",
    "checks",
    "datasets",
    "erm",
    "losses",
    "margin",
    "plots",
    "sde",
]

# These load on first use: importing matplotlib or JAX takes longer than a small fit.
_ON_DEMAND = {"checks", "erm", "plots", "sde"}


def __getattr__(name: str) -> ModuleType:
    if name in _ON_DEMAND:
        return importlib.import_module(f"dlm.{name}")
    raise AttributeError(f"module 'dlm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_DEMAND})
