"""The sparse factorisation, against dense linear algebra."""

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import threadpool_info, threadpool_limits

from thetahat.engine.algebra.blas import one_thread
from thetahat.engine.algebra.dense import factorise, invert
from thetahat.engine.algebra.elimination import Elimination, Factor


@pytest.mark.parametrize(("crossed", "last"), [(0, 0), (5, 0), (0, 6), (5, 6)])
def test_solutions_determinant_and_inverse(crossed, last):
    rng, rows = np.random.default_rng(0), 120
    fine = rng.permutation(np.arange(rows) % 20)
    columns = [fine, 20 + fine, 40 + fine // 5] + [44 + rng.integers(5, size=rows)] * bool(crossed)
    first = 44 + crossed + rng.integers(5, size=rows)
    index, size = np.column_stack(columns + [first, first + 1] * bool(last)), 44 + crossed + last
    values, weights = rng.normal(size=(2, *index.shape)), rng.random((2, rows))
    basis, plan = rng.normal(size=(2, last, last // 2)), Elimination(index, [0, 20, 40, 44], size)
    cells, found = np.zeros((2, plan.form.cells)), np.zeros(values.shape)
    plan.rows.add_outer(values, values, weights, plan.form, cells)
    factor = Factor(plan, cells, basis, np.ones(last // 2))
    plan.rows.add_product(values, np.ones((2, rows)), plan.form, factor.inverse, found)
    vectors = rng.normal(size=(2, 3, size - last + last // 2))

    for k in range(2):
        dense, change = np.zeros((rows, size)), linalg.block_diag(np.eye(size - last), basis[k])
        np.put_along_axis(dense, index, values[k], 1)
        matrix = np.eye(change.shape[1]) + (dense @ change).T * weights[k] @ dense @ change
        inverse = np.linalg.inv(matrix)
        assert factor.log_determinant[k] == pytest.approx(np.linalg.slogdet(matrix)[1])
        np.testing.assert_allclose(factor.solve(vectors)[k], vectors[k] @ inverse)
        np.testing.assert_allclose(factor.last_leverages[k], 1 - inverse.diagonal()[size - last :])
        np.testing.assert_allclose(found[k], np.take_along_axis(dense @ change @ inverse @ change.T, index, 1))


@pytest.mark.parametrize("rows", [50, 61_000])
@pytest.mark.parametrize("splines", [False, True])
def test_products_in_runs_of_four_and_in_pieces(rows, splines):
    rng = np.random.default_rng(0)
    index = (rng.integers(5, size=(rows, 2, 1)) + np.array([[0], [8]]) + np.arange(4)).reshape(rows, 8)
    values, weights, vectors = rng.normal(size=(1, rows, 8)), rng.random((2, rows)), rng.normal(size=(2, 16))
    values[0, ::3, :4], dense, plan = 0, np.zeros((rows, 16)), Elimination(index, [0], 16, splines)
    np.put_along_axis(dense, index, values[0], 1)
    cells, crossed = np.zeros((2, 256)), np.zeros((2, 16))
    squares = vectors[:, :, None] * vectors[:, None]
    plan.rows.add_outer(values, values, weights, plan.form, cells)
    forms = plan.rows.quadratic_forms(values[None], plan.form, squares.reshape(2, 256))[0]
    plan.rows.add_transposed(values, weights, crossed)
    np.testing.assert_allclose(np.triu(cells.reshape(2, 16, 16)), np.triu(dense.T * weights[:, None] @ dense))
    np.testing.assert_allclose(forms[0, 0], (vectors @ dense.T) ** 2, atol=1e-9)
    np.testing.assert_allclose(crossed, weights @ dense)
    np.testing.assert_allclose(plan.rows.times(values, vectors), vectors @ dense.T, atol=1e-9)


@pytest.mark.parametrize("order", [1, 144, 500])
def test_dense_factor_and_inverse_by_tiles(order):
    half = np.random.default_rng(0).normal(size=(order, order))
    matrix, inverse = half @ half.T + np.eye(order), np.empty((order, order))
    root = np.triu(matrix)
    assert factorise(root)
    np.testing.assert_allclose(np.triu(root), np.linalg.cholesky(matrix).T, atol=1e-11)
    invert(root, inverse)
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-12)
    matrix[-1, -1] = -1
    assert not factorise(matrix)


def test_blas_gets_its_threads_back():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        with one_thread(), one_thread():
            assert counts() == {1}
        assert counts() == {2}
