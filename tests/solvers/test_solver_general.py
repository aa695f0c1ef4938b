"""The Gaussian posterior of any linear problem."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from vbdeblur.errors import DeblurError
from vbdeblur.solvers.general import gaussian_posterior


def covariance(rng, size, rank=None):
    root = rng.normal(size=(size, rank or size + 3))
    return root @ root.T


def conditioned(matrix, data, mean, prior, noise):
    """From the precision of x and y together."""
    joint = np.linalg.inv(np.block([[prior, prior @ matrix.T], [matrix @ prior, matrix @ prior @ matrix.T + noise]]))
    spread = np.linalg.inv(joint[: len(mean), : len(mean)])
    return mean - spread @ joint[: len(mean), len(mean) :] @ (data - matrix @ mean), spread


@pytest.mark.parametrize("shape", [(1, 1), (9, 4), (4, 9), (6, 6)])
@pytest.mark.parametrize("form", ["auto", "svd", "normal", "data"])
@pytest.mark.parametrize("as_precision", [False, True])
def test_the_forms_agree(shape, form, as_precision):
    rng = np.random.default_rng(shape)
    matrix, data, mean = rng.normal(size=shape), rng.normal(size=shape[0]), rng.normal(size=shape[1])
    noise, prior = (covariance(rng, n) for n in shape)
    given = {"prior_precision": np.linalg.inv(prior)} if as_precision else {"prior_covariance": prior}
    found = gaussian_posterior(matrix, data, prior_mean=mean, noise_covariance=noise, form=form, **given)
    exact_mean, exact_covariance = conditioned(matrix, data, mean, prior, noise)
    assert found.mean == pytest.approx(exact_mean) and found.covariance == pytest.approx(exact_covariance)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, aslinearoperator])
def test_operators_numbers_and_diagonals(wrap):
    matrix, data, noise = np.random.default_rng(0).normal(size=(3, 5)), np.arange(3.0), [1, 2, 3]
    found = gaussian_posterior(
        wrap(matrix), data, prior_mean=2, prior_covariance=wrap(4 * np.eye(5)), noise_covariance=noise
    )
    mean, spread = conditioned(matrix, data, np.full(5, 2), 4 * np.eye(5), np.diag(noise))
    assert found.mean == pytest.approx(mean) and found.variance == pytest.approx(spread.diagonal())


def test_singular_priors():
    steps = np.diff(np.eye(3), axis=0)
    assert gaussian_posterior([[1, 0, 0]], [5], prior_precision=steps.T @ steps).variance == pytest.approx([1, 2, 3])
    for form in ("svd", "data"):
        tied = gaussian_posterior([[1, 0, 0]], [5], prior_covariance=np.ones((3, 3)), form=form)
        assert tied.mean == pytest.approx([2.5] * 3)
    with pytest.raises(DeblurError, match="no unique solution"):
        gaussian_posterior([[1, -1, 0]], [5], prior_precision=steps.T @ steps)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "either"),
        ({"prior_covariance": 1, "prior_precision": 1}, "either"),
        ({"prior_covariance": -1}, "not positive"),
        ({"prior_covariance": [[1, 1], [0, 1]]}, "not symmetric"),
        ({"prior_covariance": [1, 2, 3]}, "shape"),
        ({"prior_covariance": np.nan}, "finite"),
        ({"prior_covariance": 1, "prior_mean": [1, 2, 3]}, "3 values"),
        ({"prior_covariance": 1, "noise_covariance": 0}, "singular"),
        ({"prior_precision": 0, "form": "svd"}, "singular"),
        ({"prior_precision": 1, "form": "qr"}, "unknown form"),
    ],
)
def test_bad_arguments_are_named(options, words):
    with pytest.raises(DeblurError, match=words):
        gaussian_posterior(np.eye(2), [1, 2], **options)
