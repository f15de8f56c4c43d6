"""python -m benchmarks [SECTION ...] prints Markdown tables."""

import argparse
import platform

import jax
import onnxruntime

from benchmarks import (
    accuracy,
    aicore,
    attention,
    blocked,
    blocked_rois,
    conversion,
    estimates,
    floor,
    int8_accuracy,
    lengths,
    models,
    operators,
    processes,
    quantised,
    scaling,
    tiling,
)
from benchmarks.timing import CORES, print_table

SECTIONS = {
    "models": models.against_onnxruntime,
    "floor": floor.of_models,
    "saturation": models.saturation,
    "fusion": models.fusion,
    "int8": quantised.int8,
    "int8_accuracy": int8_accuracy.against_peers,
    "check": conversion.check,
    "gradient": models.gradient,
    "gradient_floor": floor.of_gradient,
    "rois": operators.rois,
    "attention": attention.attention,
    "layouts": operators.layouts,
    "tiling": tiling.tiling,
    "estimates": estimates.estimates,
    "compare": processes.comparison,
    "further_sample": accuracy.further_sample,
    "data_set": accuracy.data_set,
    "search": accuracy.search,
    "blocked": blocked.blocked_kernels,
    "blocked_rois": blocked_rois.rois,
    "aicore": aicore.product,
    "aicore_growth": aicore.growth,
    "memory": processes.memory,
    "lengths": lengths.decoding,
    "scaling": scaling.growth,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
chosen = parser.parse_args().sections or list(SECTIONS)
if strangers := set(chosen) - SECTIONS.keys():
    parser.error(f"unknown section {', '.join(strangers)}; choose from {', '.join(SECTIONS)}")

print(
    f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}, jax "
    f"{jax.__version__} on {jax.devices()[0].device_kind}, onnxruntime {onnxruntime.__version__}"
)
for section in chosen:
    print_table(SECTIONS[section]())
    jax.clear_caches()
