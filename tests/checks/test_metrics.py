import numpy as np
import pytest

from npu_emu.checks.metrics import distance, measure
from tests.support.oracle import normal


def test_each_column_against_its_definition():
    y = normal(40000, dtype=np.float64)
    y[:5] = 0
    x = y + 0.01 * normal(40000, seed=1)
    relative = np.r_[np.zeros(5), np.abs(x[5:] / y[5:] - 1)]
    p, q = (np.maximum((a - a.min()) / np.ptp(a), np.finfo(float).eps) for a in (x, y))
    p, q = p / p.sum(), q / q.sum()
    assert measure(x, y).by_column() == pytest.approx(
        {
            "CosineSimilarity": x @ y / np.linalg.norm(x) / np.linalg.norm(y),
            "RelativeEuclideanDistance": np.linalg.norm(x - y) / np.linalg.norm(y),
            "KullbackLeiblerDivergence": np.sum(p * np.log(p / q)),
            "RootMeanSquareError": np.sqrt(np.mean((x - y) ** 2)),
            "MaxAbsoluteError": np.abs(x - y).max(),
            "MeanAbsoluteError": np.abs(x - y).mean(),
            "MaxRelativeError": relative.max(),
            "MeanRelativeError": relative.mean(),
            "AccumulatedRelativeError": relative.sum(),
            "Overflow": False,
        }
    )
    assert distance(x, y) == pytest.approx(measure(x, y).distance)


def test_edges():
    zeros, ones = np.zeros(3), np.ones(3)
    assert measure(zeros, zeros).agree
    assert measure(np.float32(1), np.float32(-1)).cosine == 1
    assert np.isnan(measure(ones, zeros).cosine)
    assert measure(ones, zeros).distance == distance(ones, zeros) == np.inf
    assert measure(np.float16([65504, 1]), np.float32([65504, 1])).overflow
    masked = np.float32([-np.inf, np.nan, 1])
    assert measure(masked, masked).agree
    assert not measure(masked, ones).agree
    assert distance(np.float32([2e30]), np.float32([1e30])) == pytest.approx(1)
