"""Chooses a layer's balance, scales and roundings from the data that it reads."""

import numpy as np

from npu_emu.checks.data.records import Record
from npu_emu.editing.int8.layers import Layer, is_a
from npu_emu.editing.quantising.balancing import choose_balance
from npu_emu.editing.quantising.deploy import Setting
from npu_emu.editing.quantising.rounding import round_together
from npu_emu.editing.quantising.scales import arq
from npu_emu.editing.quantising.statistics import DataStatistics
from npu_emu.frontend.onnx_io.values import attribute

_LARGEST_BIAS = 2**29


def can_refit(layer: Layer) -> bool:
    return is_a(layer.node, "Conv", "Gemm", "MatMul")


def refit(
    layer: Layer, seen: DataStatistics, symmetric: bool, caution: float, *, together: bool = True
) -> Setting:
    """Unless `together`, each weight takes its nearest step, which is quick."""
    node = layer.node
    by_row = is_a(node, "Conv") or attribute(node, "transB")
    stored = layer.weights if by_row else layer.weights.T
    groups, (outputs, channels) = attribute(node, "group", 1), stored.shape[:2]
    weights = stored.reshape(groups, outputs // groups, channels, -1)
    factors, low, high, error = choose_balance(weights, seen, symmetric, caution)
    scale_d = float(np.float32((high - low) / (254 if symmetric else 255))) or 1.0
    offset_d = 0 if symmetric else int(-np.rint(low / scale_d)) - 128
    by = np.ones(groups * channels, np.float32) if factors is None else factors
    by_term = by.repeat(weights.shape[-1]).reshape(groups, 1, -1)
    rows = weights.reshape(groups, outputs // groups, -1) * by_term
    scale_w = arq(rows.reshape(outputs, -1))
    if layer.bias is not None:
        scale_w = np.maximum(scale_w, np.abs(layer.bias) / np.float32(scale_d * _LARGEST_BIAS))
    steps = rows / scale_w.reshape(groups, -1, 1)
    if together and seen.gram is not None:
        steps = round_together(steps, seen.gram / by_term / by_term.swapaxes(1, 2), seen.rows)
    steps = np.rint(steps).clip(-128, 127).astype(np.int8).reshape(stored.shape)
    record = Record(scale_d, offset_d, tuple(scale_w.tolist()))
    return Setting(record, steps if by_row else steps.T, factors, error)
