"""Empirical risk minimization for any JAX loss: plain, randomized, and over a KL ball.

A loss is a function ``loss(theta, row)`` that returns one number. `rows` is an array, or a tuple
of arrays, whose first axis runs over the rows; `weights` are how often each occurs. The work is
done in float64. A loss is compiled once for each shape of its arguments, so reuse the same function
object. It is compiled again if a variable that it reads has changed, unless you have wrapped it in
``jax.jit``, which freezes them.

The theorems are about a global minimizer. These solvers are local: if the loss is not convex,
raise `starts`. Whatever they miss of the least empirical risk adds to the bound.
"""

from dlm.erm.gaussian import gaussian_parameters, sparse_gp_loss, sparse_gp_rows
from dlm.erm.solvers import Solution, kl_ball, plain, randomized, risk
from dlm.erm.topics import ctm_loss

__all__ = [
    "Solution",
    "ctm_loss",
    "gaussian_parameters",
    "kl_ball",
    "plain",
    "randomized",
    "risk",
    "sparse_gp_loss",
    "sparse_gp_rows",
]
