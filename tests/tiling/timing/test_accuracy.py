"""The errors that every estimate quotes are those that we measure against the published times."""

import numpy as np
import pytest

from npu_emu.tiling.timing.accuracy import ACCURACY
from tests.tiling.timing import published

pytestmark = pytest.mark.slow


def test_each_family_has_the_errors_that_it_quotes(test_data):
    cases = [*published.kernels(test_data), *published.models(test_data)]
    measured = {}
    for family in ACCURACY:
        errors = [case.error for case in cases if case.family == family]
        measured[family] = len(errors), *np.quantile(errors, [0.5, 0.9]).round(2).tolist()
    assert measured == {family: quoted[1:4] for family, quoted in ACCURACY.items()}
    assert sum(count for count, *_ in measured.values()) == len(cases)
    assert max(median for _, median, _ in measured.values()) <= 0.25
    for variants in published.kernels(test_data), published.models(test_data):
        assert np.mean(published.pairs_in_order(variants)) >= 0.9
