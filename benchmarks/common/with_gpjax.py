"""GPJax as a contender. It has no DLM objective, so this writes one for its whitened family."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy import special

from common.tasks import M, Model, Rows, prior, rate_share

jax.config.update("jax_enable_x64", True)

import gpjax as gpx  # noqa: E402  (it must find float64 switched on)

_Z, _WEIGHTS = np.polynomial.hermite_e.hermegauss(20)


@eqx.filter_jit
def _latent(q: Any, X: jax.Array) -> tuple[jax.Array, jax.Array]:
    marginals = q.condition(gpx.Dataset(X=X, y=X[:, :1]))(X, covariance="diagonal")
    return marginals.mean, marginals.variance


def _noise(q: Any) -> jax.Array:
    return gpx.parameters.val(q.model.likelihood.obs_stddev) ** 2


def _objective(q: Any, name: str, n: int, X: jax.Array, y: jax.Array) -> jax.Array:
    mean, var = _latent(q, X)
    if name == "protein":
        log_p = jax.scipy.stats.norm.logpdf(y, mean, jnp.sqrt(var + _noise(q)))
    elif name == "magic":
        log_p = special.log_ndtr(y * mean / jnp.sqrt(1 + var))
    else:
        f = mean + jnp.sqrt(var) * _Z[:, None]
        log_p = special.logsumexp(y * f - jnp.exp(f), 0, _WEIGHTS[:, None])
    return q.prior_kl() / n - log_p.mean()


@eqx.filter_jit
def _step(
    q: Any, state: Any, rates: Any, share: jax.Array, adam: tuple[bool, int], *arguments: Any
) -> tuple[Any, Any]:
    stepper = optax.scale_by_adam(nesterov=adam[0], b2=1 - 1 / adam[1])
    direction, state = stepper.update(eqx.filter_grad(_objective)(q, *arguments), state)
    return eqx.apply_updates(q, jax.tree.map(lambda d, r: -share * r * d, direction, rates)), state


def fit(
    rows: Rows,
    budget: int,
    seed: int,
    threads: int,
    held: None,
    *,
    start: str,
    stretch: float,
    variance: float,
    width: float,
    batch_size: int,
    rate: float,
    nesterov: bool,
    memory: int,
    warm_up: int,
    decay: str,
    **shares: float,
) -> Model:
    """Spend `budget` steps of Adam. XLA chooses its own threads, so compare its CPU time."""
    p = prior(rows, seed, start, stretch, variance)
    n, rng = len(rows.y), np.random.default_rng(seed)
    kernel = gpx.kernels.RBF(lengthscale=jnp.array(p.lengthscale), variance=jnp.array(p.variance))
    mean = gpx.mean_functions.Constant(gpx.parameters.Real(jnp.array(p.mean)))
    carrier = gpx.likelihoods.Gaussian(obs_stddev=jnp.sqrt(p.noise))  # it only holds the noise
    q = gpx.variational_families.WhitenedVariationalGaussian(
        model=gpx.gps.Prior(mean_function=mean, kernel=kernel) * carrier,
        inducing_inputs=jnp.array(p.inducing),
        variational_root_covariance=width * jnp.eye(M),
    )
    groups = {
        "model": "kernel",
        "inducing_inputs": "inducing",
        "variational_root_covariance": "factor",
    }
    free, order = eqx.filter(q, eqx.is_inexact_array), np.zeros(0, int)
    rates = jax.tree.map_with_path(
        lambda path, _: jnp.array(rate * shares.get(groups.get(path[0].name), 1.0)), free
    )
    state = optax.scale_by_adam().init(free)
    for t in range(budget):
        while len(order) < batch_size:  # batches of one size, so that it compiles once
            order = np.append(order, rng.permutation(n))
        chosen, order = np.split(order, [batch_size])
        share, batch = np.array(rate_share(t, budget, warm_up, decay)), rows.take(chosen)
        q, state = _step(q, state, rates, share, (nesterov, memory), rows.name, n, *batch[1:])
    noise = float(_noise(jax.block_until_ready(q)))
    return Model(lambda X: tuple(map(np.asarray, _latent(q, X))), noise, float(q.prior_kl()))
