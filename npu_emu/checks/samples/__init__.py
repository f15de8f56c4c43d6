"""Operands for an operator: ragged shapes, and seeded data that is valid and awkward."""

from npu_emu.checks.samples.examples import example_attributes, example_operands
from npu_emu.checks.samples.operands import (
    on_device,
    operand_names,
    sample_operands,
    takes_gradient,
)

__all__ = [
    "example_attributes",
    "example_operands",
    "on_device",
    "operand_names",
    "sample_operands",
    "takes_gradient",
]
