"""The sparse factorisation, against dense linear algebra."""

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import threadpool_info, threadpool_limits

from thetahat.engine.algebra.blas import one_thread, threads_for
from thetahat.engine.algebra.elimination import Elimination, Factor


@pytest.mark.parametrize(("crossed", "last"), [(0, 0), (5, 0), (0, 6), (5, 6)])
def test_solutions_determinant_and_inverse(crossed, last):
    rng, rows = np.random.default_rng(0), 120
    fine = rng.permutation(np.arange(rows) % 20)
    columns = [fine, 20 + fine, 40 + fine // 5] + [44 + rng.integers(5, size=rows)] * bool(crossed)
    first = 44 + crossed + rng.integers(5, size=rows)
    index, size = np.column_stack(columns + [first, first + 1] * bool(last)), 44 + crossed + last
    values, weights, basis = rng.normal(size=index.shape), rng.random(rows), rng.normal(size=(last, last // 2))
    plan = Elimination(index, [0, 20, 40, 44], size)
    cells = np.zeros(plan.form.cells)
    plan.rows.add_outer(values, values, weights, plan.form, cells)
    factor = Factor(plan, cells, basis, np.ones(last // 2))

    dense, change = np.zeros((rows, size)), linalg.block_diag(np.eye(size - last), basis)
    np.put_along_axis(dense, index, values, 1)
    matrix = np.eye(change.shape[1]) + (dense @ change).T * weights @ dense @ change
    inverse, vectors = np.linalg.inv(matrix), rng.normal(size=(3, len(matrix)))
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(factor.solve(vectors), vectors @ inverse)
    np.testing.assert_allclose(factor.last_leverages, 1 - inverse.diagonal()[size - last :])
    found = np.zeros(index.shape)
    plan.rows.add_product(values, np.ones(rows), plan.form, factor.inverse, found)
    np.testing.assert_allclose(found, np.take_along_axis(dense @ change @ inverse @ change.T, index, 1))


@pytest.mark.parametrize("rows", [50, 31_000])
def test_runs_of_four_give_what_single_entries_do(rows):
    rng = np.random.default_rng(0)
    index = (rng.integers(5, size=(rows, 2, 1)) + np.array([[0], [8]]) + np.arange(4)).reshape(rows, 8)
    values, weights, vector = rng.normal(size=index.shape), rng.random(rows), rng.normal(size=16)
    values[::3, :4], found = 0, []
    for plan in (Elimination(index, [0], 16), Elimination(index, [0], 16, splines=True)):
        cells, gathered, crossed = np.zeros(256), np.zeros(index.shape), np.zeros(16)
        plan.rows.add_outer(values, values, weights, plan.form, cells)
        plan.rows.add_product(values, weights, plan.form, np.outer(vector, vector).ravel(), gathered)
        plan.rows.add_transposed(values, weights, crossed)
        found.append([np.triu(cells.reshape(16, 16)), gathered, crossed, plan.rows.times(values, vector)])
    for single, runs in zip(*found):
        np.testing.assert_allclose(runs, single, atol=1e-9)


def test_blas_gets_its_threads_back():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with one_thread(), one_thread():
            assert counts() == {1}
            with threads_for(5000):
                assert counts() == {2}
            assert counts() == {1}
        assert counts() == {2}
