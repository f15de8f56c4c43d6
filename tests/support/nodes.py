"""Models of one node, written in a line, and checks that every such model must pass."""

from dataclasses import dataclass

import numpy as np
import pytest
from onnx import helper

import npu_emu as npu
from tests.support.oracle import assert_close, make_model, run_onnxruntime


@dataclass
class Stored:
    """An operand that is an initializer, and not an input of the model."""

    array: np.ndarray


def ints(*values):
    return Stored(np.array(values, np.int64))


def floats(*values):
    return Stored(np.array(values, np.float32))


def scalar(value, dtype=np.float32):
    return Stored(np.array(value, dtype))


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def one_node(op_type, opset, *operands, outputs=1, blocked=False, **attributes):
    """The model and its inputs. None is an absent operand.

    With `blocked`, the first operand passes a 1x1 MaxPool, which leaves it in NC1HWC0.
    """
    named = {f"in{index}": x for index, x in enumerate(operands) if x is not None}
    inputs = {name: x for name, x in named.items() if not isinstance(x, Stored)}
    weights = {name: x.array for name, x in named.items() if isinstance(x, Stored)}
    reads, nodes = ["" if x is None else f"in{index}" for index, x in enumerate(operands)], []
    if blocked:
        window = [1] * (operands[0].ndim - 2)
        nodes.append(helper.make_node("MaxPool", ["in0"], ["packed"], kernel_shape=window))
        reads[0] = "packed"
    writes = [f"out{index}" for index in range(outputs)]
    nodes.append(helper.make_node(op_type, reads, writes, "node", **attributes))
    return make_model(nodes, inputs, weights=weights, opset=opset), inputs


def case(op_type, opset, *operands, **options):
    """`one_node` as a parameter of a test that takes `model, inputs`."""
    words = (str(value) for value in options.values() if isinstance(value, str))
    name = "-".join([op_type, str(opset), *words])
    return pytest.param(*one_node(op_type, opset, *operands, **options), id=name)


def run(model, inputs, **options):
    """The outputs as a list, by default at "reference"."""
    return list(npu.load(model, **{"precision": "reference"} | options)(inputs).values())


def lowered(model, inputs, **options):
    """The device op that does the work of `one_node`'s node."""
    [node] = [n for n in npu.load(model, **options).lower(inputs).nodes if n.name == "node"]
    return node


def assert_fp16_is_near_onnxruntime(model, inputs, tolerance=4e-3):
    """Under force_fp16, on inputs that fp16 holds exactly."""
    rounded = {
        name: x.astype(np.float16).astype(x.dtype) if x.dtype == np.float32 else x
        for name, x in inputs.items()
    }
    actual = run(model, rounded, precision="force_fp16")
    for result, expected in zip(actual, run_onnxruntime(model, rounded).values(), strict=True):
        assert_close(result, expected, tolerance)


def assert_refused(message, *node, **options):
    with pytest.raises(npu.NpuEmuError, match=message):
        run(*one_node(*node, **options))
