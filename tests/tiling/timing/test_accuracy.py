"""What estimates claim is what cross-validation measures, and their constants are the fitted."""

import numpy as np
import pytest

import npu_emu as npu
from benchmarks.device_times import fitting, records, validation
from benchmarks.device_times.validation import cross_validate, fit_to_all, summary
from npu_emu.target.chips import CHIPS
from npu_emu.tiling.timing.accuracy import ACCURACY, COVERAGE
from npu_emu.tiling.timing.constants import SEPARATE_CORES, SHARED_CORE, for_whole_models


def assert_claims_hold(outcomes, *families):
    assert {outcome.record.family for outcome in outcomes} == set(families)
    for family in families:
        found = summary([outcome for outcome in outcomes if outcome.record.family == family])
        assert found[:4] == pytest.approx(ACCURACY[family][1:5], abs=0.011), family
        assert found.coverage >= COVERAGE, family
        assert found.median <= 0.25, family


def assert_shipped(study):
    """The constants are the fitted ones, and what was fitted is what `estimate` computes."""
    fitted = fit_to_all(study)
    shipped = {name: getattr(SEPARATE_CORES, name) for name in fitted}
    assert shipped == pytest.approx(fitted, rel=0.02)
    samples = {r.subject: (r, time) for r, time in zip(study.records, study.predict({}))}
    for record, time in samples.values():
        if record.arguments:
            assert npu.estimate(**record.arguments).microseconds == pytest.approx(time)


def test_library_kernels(test_data):
    study = fitting.library_study(records.operators(test_data))
    outcomes = cross_validate(study)
    assert_claims_hold(outcomes, "vector", "cube", "convolution")
    profiled = summary([outcome for outcome in outcomes if outcome.record.source == "profiles"])
    assert profiled[:3] == pytest.approx((178, 0.22, 0.45), abs=0.011)
    assert profiled.coverage >= COVERAGE
    assert_shipped(study)


def test_attention(test_data):
    study = fitting.attention_study(records.operators(test_data))
    assert_claims_hold(cross_validate(study), "attention")
    assert_shipped(study)


def test_only_chips_that_were_measured_count_as_checked(test_data):
    measured = [*records.operators(test_data), *records.tilings(test_data)]
    assert {record.chip.name for record in measured} == set(ACCURACY["vector"].chips)


@pytest.mark.slow
def test_tilings(test_data):
    study = fitting.tiling_study(records.tilings(test_data))
    outcomes = cross_validate(study)
    assert_claims_hold(outcomes, "tiling")
    assert np.mean(validation.pairs_in_order(outcomes)) >= 0.9
    assert_shipped(study)


@pytest.mark.slow
def test_whole_models(test_data):
    study = fitting.model_study(records.models(test_data))
    outcomes = cross_validate(study)
    assert_claims_hold(outcomes, "model")
    assert np.mean(validation.pairs_in_order(outcomes)) >= 0.9
    fitted = dict(fit_to_all(study))
    rates = {name: CHIPS[name].memory_gbps for name in ACCURACY["model"].chips}
    assert {name: fitted.pop(name) for name in rates} == pytest.approx(rates, rel=0.03)
    assert for_whole_models(**fitted) == pytest.approx(SHARED_CORE, rel=0.02)
    for record, time in list(zip(study.records, study.predict(fitted | rates)))[::37]:
        assert npu.estimate(**record.arguments).microseconds == pytest.approx(time, rel=0.01)


def made_up(subject, extents, microseconds=1.0):
    return records.Record("vector", "benchmarks", subject, extents, None, None, microseconds, None)


def test_similar_shapes_of_one_operator_share_a_fold():
    shapes = [(64, 20), (64, 33), (64, 60), (4096, 60), (64, 4096)]
    some = [*(made_up("Softmax", shape) for shape in shapes), made_up("Add", (64, 20))]
    folds = validation.folds_of(some, validation.groups_of(some))
    assert folds.tolist() == [0, 0, 0, 0, 1, 2]


def test_a_record_has_no_part_in_its_own_estimate_or_range():
    def outcome_of_the_first(time):
        some = [made_up(str(at), (), each) for at, each in enumerate([time, *range(10, 19)])]
        study = fitting.Study(some, {"time": 1}, lambda values: np.full(10, values["time"]))
        return cross_validate(study)[0]

    usual, odd = outcome_of_the_first(14), outcome_of_the_first(1000)
    assert 10 < usual.estimate < 18
    assert (odd.estimate, odd.spread) == (usual.estimate, usual.spread)
    assert usual.factor < usual.spread < odd.factor
