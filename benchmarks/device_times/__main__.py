"""python -m benchmarks.device_times prints the cross-validated errors, and the fitted constants."""

import sys

from benchmarks.device_times import fitting, records
from benchmarks.device_times.validation import (
    Outcome,
    cross_validate,
    fit_to_all,
    pairs_in_order,
    summary,
)
from tests.support.data import data_path


def print_row(title: str, outcomes: list[Outcome]) -> None:
    count, median, ninetieth, spread, coverage = summary(outcomes)
    pairs = pairs_in_order(outcomes)
    order = f"{sum(pairs)} of {len(pairs)}" if pairs else ""
    errors = f"{median:.0%} | {ninetieth:.0%}"
    print(f"| {title} | {count} | {errors} | {spread:.2f} | {coverage:.0%} | {order} |")


folder = data_path() or sys.exit("set NPU_EMU_TEST_DATA to the folder of the published times")
studies = (
    fitting.library_study(records.operators(folder)),
    fitting.attention_study(records.operators(folder)),
    fitting.tiling_study(records.tilings(folder)),
    fitting.model_study(records.models(folder)),
)
found = [outcome for study in studies for outcome in cross_validate(study)]
print("| Records | Times | Median | One in ten over | Spread | In range | Pairs in order |")
print("|---|---|---|---|---|---|---|")
for family in dict.fromkeys(outcome.record.family for outcome in found):
    own = [outcome for outcome in found if outcome.record.family == family]
    print_row(family, own)
    if len(sources := sorted({outcome.record.source for outcome in own})) > 1:
        for source in sources:
            print_row(f"{family}, {source}", [o for o in own if o.record.source == source])
print_row("profiles", [outcome for outcome in found if outcome.record.source == "profiles"])
print_row("all", found)
print("\nFitted to all records. The last two lines build on the first, as it is shipped.\n")
for study in studies:
    print(", ".join(f"{name}={float(f'{x:.3g}'):g}" for name, x in fit_to_all(study).items()))
