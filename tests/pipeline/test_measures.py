import numpy as np
import pytest
from restoring import scene, small_tiles  # noqa: F401
from scipy import ndimage

import vbdeblur
from vbdeblur.errors import UsageError
from vbdeblur.pipeline.measures import DRAWS


def restored(*shape, psf="box:3", **options):
    return vbdeblur.restore(scene(*shape, dtype=float), psf, **{"method": "tikhonov"} | options)


def assert_sums(row, result, draws, where, tolerance=1e-3):
    assert row["pixels"] == where.sum()
    assert row["sum"] == pytest.approx(result.mean[where].sum()) == row["mean"] * row["pixels"]
    deviation = np.sqrt(np.mean((draws - result.mean)[:, where].sum(1) ** 2))
    assert row["sum_sd"] == pytest.approx(deviation, rel=tolerance) == row["mean_sd"] * row["pixels"]


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("method", ["vb:patch", "vb:emission", "smooth"])
def test_objects_are_summed_whole_across_tiles(method):
    """Only `smooth` measures by these very draws. The others' quadratic forms are exact, and 600 draws err by 3%."""
    result, labels = restored(44, 260, method=method), np.zeros((44, 260), np.uint32)
    labels[2:6, 3:9], labels[20:30, 10:250], labels[40, [0, 259]] = 7, 4_000_000_000, 2
    table, draws = result.measure(labels), result.draws(DRAWS if method == "smooth" else 600)
    assert len(result._posterior.pieces) > 1
    assert table.dtype.names == ("label", "pixels", "sum", "sum_sd", "mean", "mean_sd", "background", "net", "net_sd")
    assert table["label"].tolist() == [2, 7, 4_000_000_000]
    for row in table:
        assert_sums(row, result, draws, labels == row["label"], 1e-3 if method == "smooth" else 0.1)
        distances = ndimage.distance_transform_edt(inside := labels != row["label"])
        ring = (distances > 1.5) & (distances <= 7) & (distances <= ndimage.distance_transform_edt(labels == 0))
        net = draws[:, ~inside].sum(1, float) - row["pixels"] * draws[:, ring].mean(1, float)
        assert row["background"] == pytest.approx(result.mean[ring].mean(), rel=2e-3)
        assert row["net"] == pytest.approx(row["sum"] - row["pixels"] * row["background"])
        assert row["net_sd"] == pytest.approx(net.std(), rel=0.12)


@pytest.mark.parametrize("colour", [False, True])
def test_the_errors_of_touching_objects_are_kept_apart(colour):
    result = restored(48, 60, *[3] * colour, axes="YXS"[: 2 + colour], method="vb:patch")
    labels = 1 + np.arange(48)[:, None] // 6 * 10 + np.arange(60) // 6
    table, errors = result.measure(labels), result.draws(500) - result.mean
    drawn = np.sqrt(np.mean(errors.reshape(500, 8, 6, 10, 6, -1).sum((2, 4)) ** 2, 0))
    assert np.std(table["sum_sd"] / drawn.ravel()) < 0.06 and np.mean(table["sum_sd"] / drawn.ravel()) == pytest.approx(
        1, abs=0.02
    )
    assert np.isnan(table["net"]).all()  # there is no background


def test_each_channel_and_time_has_its_rows():
    result, labels = restored(2, 10, 12, 3, axes="TYXS"), np.zeros((2, 10, 12))
    labels[0, :3, :3], labels[1, 4:, 4:], labels[1, 0, 0] = 1, 1, 2
    table, draws = result.measure(labels), result.draws(DRAWS)
    assert table[["label", "time", "channel"]].tolist() == [
        (k, t, c) for k, t in [(1, 0), (1, 1), (2, 1)] for c in range(3)
    ]
    for row in table:
        where = np.zeros(result.mean.shape, bool)
        where[row["time"], ..., row["channel"]] = labels[row["time"]] == row["label"]
        assert_sums(row, result, draws, where)


@pytest.mark.parametrize("psf", [np.ones((2, 2, 2)), "box:3"], ids=["3-D", "2-D"])
def test_an_object_may_span_planes(psf):
    result, labels = restored(4, 8, 9, psf=psf), np.zeros((4, 8, 9), bool)
    labels[1:, 2:5, 3:7] = True
    (row,) = result.measure(labels)
    assert_sums(row, result, result.draws(DRAWS), labels)


def test_one_plane_of_labels_serves_each_plane_unless_the_psf_joins_them():
    labels = np.ones((8, 9), int)
    assert restored(2, 8, 9).measure(labels)["plane"].tolist() == [0, 1]
    with pytest.raises(UsageError, match=r"label image is 8 x 9.*volume"):
        restored(4, 8, 9, psf=np.ones((2, 2, 2))).measure(labels)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.ones((9, 8)), "label image is 9 x 8"),
        (np.full((8, 9), 0.5), "fractions such as 0.5"),
        (np.full((8, 9), -1), "such as -1"),
        (np.full((8, 9), np.nan), "such as nan"),
        (np.zeros((8, 9)), "no objects"),
        ("labels.tif", "real numbers"),
    ],
)
def test_bad_labels_are_refused_by_name(labels, cause):
    with pytest.raises(UsageError, match=cause):
        restored(8, 9).measure(labels)
