"""The project's own kernels, each with an operator, its operands and the rest of its launch."""

import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from examples.kernels import elementwise, products, rows
from npu_emu import aicore, ops
from npu_emu.layout import TensorDesc

FOLDER = Path(__file__).parents[2] / "examples" / "kernels"
needs_compiler = pytest.mark.skipif(
    not (shutil.which("g++") or shutil.which("clang++")), reason="no C++ compiler is installed"
)
LANGUAGES = ["python", pytest.param("ascend_c", marks=needs_compiler)]


class Example(NamedTuple):
    function: Callable
    op: ops.Op
    operands: list
    numbers: list
    blocks: int

    def kernel(self, language):
        name, file = self.function.__name__, self.function.__module__.rpartition(".")[2]
        return self.function if language == "python" else compiled(file, name)


@cache
def compiled(file, entry):
    return aicore.load(FOLDER / f"{file}.cpp", entry)


def halves(*shapes):
    return [TensorDesc(shape, "float16") for shape in shapes]


EXAMPLES = {
    "add": Example(elementwise.add, ops.Add(), halves([1003], [1003]), [1003, 128, 2], 2),
    "softmax": Example(rows.softmax, ops.SoftmaxV2([-1]), halves([9, 203]), [9, 203], 2),
    "rms_norm": Example(
        rows.rms_norm, ops.RmsNorm(1e-6), halves([9, 203], [203]), [9, 203, 1e-6], 2
    ),
    "rms_norm_grad": Example(
        rows.rms_norm_grad,
        ops.RmsNormGrad(),
        [*halves([9, 203], [9, 203]), TensorDesc([9, 1], "float32"), *halves([203])],
        [9, 203],
        2,
    ),
    "matmul": Example(
        products.matmul, ops.MatMulV2(), halves([64, 96], [96, 96]), [64, 96, 96, 32, 48, 32, 2], 2
    ),
    "matmul_bias": Example(
        products.matmul_bias,
        ops.MatMulV2(),
        halves([64, 96], [96, 96], [96]),
        [TensorDesc([64, 96], "float32"), 64, 96, 96, 32, 48, 32],
        2,
    ),
    "space_to_depth": Example(
        elementwise.space_to_depth,
        ops.SpaceToDepth(2),
        [TensorDesc([2, 32, 4, 6], "float16", origin_format="NCHW", format="NC1HWC0")],
        [2, 2, 4, 6, 2],
        3,
    ),
    "bounding_box_decode": Example(
        elementwise.bounding_box_decode,
        ops.BoundingBoxDecode((600, 800), stds=(0.1, 0.1, 0.2, 0.2)),
        [TensorDesc([300, 4], "float32")] * 2,
        [300, 0.1, 0.2, -np.log(0.016), 600, 800],
        2,
    ),
}
