"""The options that act while a file is read and parsed."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from npu_emu.target.atc.shapes import InputShapes

OutputDtypes = np.dtype | tuple[tuple[str, np.dtype], ...]
"""One dtype for all outputs, or (output, dtype) pairs."""


@dataclass(frozen=True)
class FrontendOptions:
    """The fields are the arguments of `load` that have the same names.

    `shapes` stands for those that bind the shapes of the inputs.
    """

    strict: bool = False
    outputs: tuple[str, ...] | None = None
    output_dtype: OutputDtypes | None = None
    rotated_roi_format: Literal["NCHW", "NHWC"] | None = None
    seed: int = 0
    shapes: InputShapes = field(default_factory=InputShapes)
