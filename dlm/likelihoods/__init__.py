"""Likelihoods for the sparse GP. The built-in ones are chosen by name; this is for your own."""

from dlm.likelihoods.base import Likelihood

__all__ = ["Likelihood"]
