import jax
import jax.numpy as jnp
import numpy as np
import pytest
from samples import in_a_new_process
from scipy import stats

import dlm
from dlm import checks
from dlm.checks.harness import at_most


def uniform_below(limit):
    return lambda rng: (rng.uniform(), limit)


def test_coverage_is_the_one_sided_binomial_test():
    exact, wrong = checks.coverage(uniform_below(0.95)), checks.coverage(uniform_below(0.92))
    assert exact.holds
    assert not wrong
    failures = int(np.sum(wrong.values > 0.92))
    assert wrong.observed == failures / 2000
    expected = stats.binomtest(failures, 2000, 0.05, alternative="greater").pvalue
    assert wrong.p_value == pytest.approx(expected)
    assert repr(wrong).startswith("rejected: failure rate")


def test_expectation_is_the_one_sided_t_test():
    assert checks.expectation(uniform_below(0.5))
    wrong = checks.expectation(uniform_below(0.46))
    assert not wrong
    expected = stats.ttest_1samp(wrong.values, 0.46, alternative="greater").pvalue
    assert wrong.p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("value", "holds"), [(0.0, True), (0.1 + 0.2, True), (0.31, False)])
def test_expectation_of_a_constant(value, holds):
    assert checks.expectation(lambda rng: (value, 0.3), repeats=10).holds == holds


def two_peaks(x):
    return jnp.maximum(1 - jnp.sum((x - 0.3) ** 2), 1.5 - 4 * jnp.sum((x + 0.5) ** 2))


@pytest.mark.parametrize("gradient", [None, jax.jit(jax.grad(two_peaks))])
def test_supremum_finds_the_higher_peak(gradient):
    box = {"low": [-1, -1], "high": 1, "gradient": gradient}
    assert checks.supremum(jax.jit(two_peaks), bound=1.5, **box).observed == pytest.approx(1.5)
    assert checks.supremum(jax.jit(two_peaks), bound=1.5, **box)
    assert not checks.supremum(jax.jit(two_peaks), bound=1.499, **box)


@pytest.mark.slow
def test_results_depend_on_the_seed_and_not_on_the_jobs():
    runs = [
        lambda **how: checks.coverage(uniform_below(0.9), repeats=250, **how),
        lambda **how: checks.expectation(uniform_below(0.9), repeats=250, **how),
        lambda **how: checks.supremum(
            lambda x: x[0] * np.sin(x[0]), bound=99, low=0, high=60, **how
        ),
    ]
    for run in runs:
        np.testing.assert_array_equal(run(n_jobs=2).values, run(n_jobs=1).values)
        assert not np.array_equal(run(random_state=1).values, run().values)
    assert len(set(runs[0]().values) | set(runs[0](random_state=1).values)) == 500


@pytest.mark.parametrize(
    ("values", "bounds", "holds"),
    [
        ([0, -2, 5], [0, -1, np.inf], True),
        ([0, 1e-300], [0, 0], False),
        ([-1, 0], [-2, 1], False),
        ([0, np.nan], [1, 1], False),
        ([0, 0], [1, np.nan], False),
        ([np.inf], [1], False),
    ],
)
def test_exact_comparisons_at_the_edges(values, bounds, holds):
    assert at_most(values, bounds).holds == holds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: checks.coverage(lambda rng: (np.nan, 1)), "Trial 0 returned"),
        (lambda: checks.coverage(lambda rng: True), "two numbers"),
        (lambda: checks.coverage(lambda rng: (np.zeros(2), 1)), "two numbers"),
        (lambda: checks.coverage(uniform_below(0), repeats=2), "always fails would pass"),
        (lambda: checks.coverage(uniform_below(0), delta=1), "delta"),
        (lambda: checks.expectation(lambda rng: (np.inf, 1)), "infinite"),
        (lambda: checks.supremum(lambda x: np.nan, bound=1, low=0, high=1), "NaN at"),
        (lambda: checks.supremum(np.sum, bound=1, low=1, high=0), "low <= high"),
        (lambda: checks.coverage(lambda rng: np.array(1.0)), "two numbers"),
        (lambda: checks.coverage(lambda rng: ("risk", 1)), "two numbers"),
        (lambda: checks.supremum(np.sum, bound=1, low=[0, 0], high=[1, 1, 1]), "low has 2"),
        (lambda: checks.supremum(np.square, bound=1, low=[0, 0], high=1), "their maximum"),
        (lambda: checks.GridProblem("probit").risk(np.zeros(5)), "9 parameters"),
        (lambda: dlm.erm.risk(lambda theta, row: row, 1.0, np.ones(3)), "must be a vector"),
        (lambda: checks.CoinProblem(dimension=1, n=4, mean=0.5), "odd"),
        (lambda: checks.ledger(99), "chapters with claims"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_function_of_one_variable_may_return_a_vector_of_one():
    assert checks.supremum(np.sin, bound=1, low=0, high=3, starts=2).observed == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_serial_result():
    from distributed import Client, LocalCluster
    from joblib import parallel_config

    def trial(rng):
        return 0.3, dlm.bounds.clopper_pearson(int(rng.binomial(50, 0.3)), 50, delta=0.05)

    serial, two = (checks.coverage(trial, repeats=300, n_jobs=k) for k in (1, 2))
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as c:
        with parallel_config(backend="dask"):
            spread = checks.coverage(trial, repeats=300, n_jobs=-1)
        assert sum(c.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert len(set(serial.bounds)) > 5
    assert serial.bounds.tolist() == two.bounds.tolist() == spread.bounds.tolist()


@pytest.mark.parametrize(
    ("function", "high"),
    [
        (lambda x: x[0] * x[1] - (x @ x) / 2, 3),
        (lambda x: np.sin(x[0]) ** 2 + np.cos(x[0]) ** 2 - 1, 3),
        (lambda x: np.log(x).mean() - np.log(x.mean()), 100),
        (lambda x: (x[0] + 1) ** 2 - x[0] ** 2 - 2 * x[0] - 1, 1000),
    ],
)
def test_rounding_is_no_counterexample_to_a_bound_of_zero(function, high):
    box = {"low": [0.1, 0.1], "high": high, "bound": 0}
    assert checks.supremum(function, **box).holds
    assert not checks.supremum(lambda x: function(x) + 1e-7, **box).holds


def test_a_small_function_is_not_taken_for_rounding():
    assert not checks.supremum(lambda x: 1e-12 * x[0], bound=0, low=-1, high=1).holds


def test_simulations_allow_for_rounding_too():
    for check in (checks.coverage, checks.expectation):
        assert check(lambda rng: (0.1 + 0.2 - 0.3, 0), repeats=20).holds
        assert check(lambda rng: (0.1 + 0.2, 0.3), repeats=20).holds
        assert not check(lambda rng: (1e-12, 0), repeats=20).holds


def test_a_rejection_gives_its_counterexample_even_if_the_function_changes_it():
    def function(x):
        x -= [0.25, -0.5]
        return 1 - x @ x

    verdict = checks.supremum(function, bound=0.9, low=[-1, -1], high=1)
    np.testing.assert_allclose(verdict.point, [0.25, -0.5], atol=1e-5)
    assert repr(verdict).endswith("at [0.25, -0.5]")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_other_backends_give_the_serial_result(backend):
    in_a_new_process(f"""
import joblib, numpy
from dlm import checks
def trial(rng): return rng.random(), 0.97
for run in (
    lambda **jobs: checks.coverage(lambda rng: trial(rng), repeats=200, **jobs),
    lambda **jobs: checks.supremum(lambda x: -x @ x, bound=0, low=-1, high=1, starts=3, **jobs),
):
    with joblib.parallel_config(backend={backend!r}):
        shared = run(n_jobs=2)
    assert numpy.array_equal(shared.values, run().values)
""")
