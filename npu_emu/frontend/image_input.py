"""An input that takes the bytes of images, because AIPP stands between it and the model."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from npu_emu.errors import blame, require
from npu_emu.frontend.onnx_io.tensors import Declared, Dims
from npu_emu.ops.convert.aipp import Aipp, image_shape, image_size
from npu_emu.target.atc.aipp_file import AippBlock
from npu_emu.target.atc.aipp_rules import colour_matrix, find_span
from npu_emu.target.chips import Chip
from npu_emu.target.numerics.dtypes import is_float


@dataclass(frozen=True)
class ImageInput(Declared):
    """Its dtype and shape are those of the bytes. `model` is the input as the model reads it."""

    model: Declared
    block: AippBlock
    chip: Chip

    @classmethod
    def before(cls, model: Declared, block: AippBlock, chip: Chip) -> Self:
        """Raise if the block does not fit the model or the chip."""
        dims = model.shape or ()
        sizes = [dim if isinstance(dim, int) else None for dim in dims]
        block.require(
            len(sizes) == 4 and sizes[1] and (model.dtype is None or is_float(model.dtype)),
            "aipp_op",
            f"AIPP gives floats in NCHW with a fixed C, but the input {model.name!r} is {model}",
        )
        with blame(f"{block.place()}: input {model.name!r} ({model})"):
            Aipp(channels=sizes[1] or 0)
        spans = (find_span(block, chip, axis, size) for axis, size in zip("hw", sizes[2:]))
        shape = dims[0], *image_shape(block["input_format"], *(span.source for span in spans))
        return cls(model.name, np.dtype(np.uint8), shape, model, block, chip)

    def __str__(self) -> str:
        return f"{super().__str__()} ({self.format} for AIPP)"

    @property
    def format(self) -> str:
        return self.block["input_format"]

    @property
    def dims(self) -> Dims:
        return self.shape or ()

    def for_model_shape(self, shape: Dims) -> Self:
        return self.before(replace(self.model, shape=shape), self.block, self.chip)

    def batch_shape(self, given: tuple[int, ...]) -> tuple[int, ...]:
        """Give the shape that flat bytes, one image, or rows of flat images have as a batch."""
        batch, *image = self.dims
        sizes = [size for size in image if isinstance(size, int)]
        is_fixed = len(sizes) == len(image)
        if len(given) == 1 or (is_fixed and given[1:] == (math.prod(sizes),)):
            require(is_fixed, f"flat bytes do not tell the size of an image; shape them as {self}")
            each, total = math.prod(sizes), math.prod(given)
            count = batch if isinstance(batch, int) else max(total // each, 1)
            require(
                total == count * each, f"it has {total:,} bytes, but {self} has {count * each:,}"
            )
            return count, *sizes
        if self.format == "YUV400_U8" and given[-1:] == (1,) and image[-1] != 1:
            given = given[:-1]
        return (1, *given) if len(given) == len(image) else given

    def model_shape(self, batch_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Give the shape in which a batch of that shape reaches the model."""
        op = self.op(batch_shape)
        height, width = op.crop[2:] if op.crop else image_size(self.format, batch_shape)
        top, bottom, left, right = op.padding
        return batch_shape[0], op.channels, top + height + bottom, left + width + right

    def op(self, batch_shape: tuple[int, ...]) -> Aipp:
        """Give the operator for a batch of that shape."""
        block, (_, channels, *extents) = self.block, self.model.shape or ()
        spans = []
        for axis, extent, size in zip("hw", extents, image_size(self.format, batch_shape)):
            free = None if block[f"src_image_size_{axis}"] else size
            spans.append(
                find_span(block, self.chip, axis, extent if isinstance(extent, int) else free)
            )
        rows, columns = spans
        return Aipp(
            input_format=self.format,
            channels=int(channels or 0),
            rbuv_swap_switch=block["rbuv_swap_switch"],
            ax_swap_switch=block["ax_swap_switch"],
            crop=(rows.start, columns.start, rows.kept or 0, columns.kept or 0)
            if block["crop"]
            else None,
            matrix=colour_matrix(block),
            bias=block.per_channel("input_bias" if "YUV" in self.format else "output_bias"),
            mean_chn=block.per_channel("mean_chn"),
            min_chn=block.per_channel("min_chn"),
            var_reci_chn=block.per_channel("var_reci_chn"),
            padding=(rows.before, rows.after, columns.before, columns.after),
            padding_value=block["padding_value"],
        )
