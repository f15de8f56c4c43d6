"""What the attention operators have in common, under the different names that they give it."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from npu_emu.errors import require
from npu_emu.ops.attention.placement import Band, band_of_mode

Given = Mapping[str, Any]
"""The TensorDescs or arrays of the inputs that are present, by their names."""

_COMPRESSED_MASKS = {2: (2048, 2048), 3: (2048, 2048), 4: (2048, 2048), 6: (3072, 2048)}


class Spelling(NamedTuple):
    """An operator's spelling of some inputs and attributes. It lacks those that are empty."""

    bias: str
    query_lengths: str
    key_lengths: str
    before: str = ""
    after: str = ""


class Settings(NamedTuple):
    """An operator's attributes.

    Attributes:
        key_heads: None if the key's shape tells them.
        before, after: how far the band reaches from the diagonal.
        zeroes_rows: whether `inner_precise` asks for 0 in rows that are wholly forbidden.
        has_slopes: whether the bias is made from a slope for each head.
    """

    layout: str
    heads: int
    key_heads: int | None
    sparse_mode: int = 1
    before: int = 0
    after: int = 0
    zeroes_rows: bool = False
    has_slopes: bool = False

    @property
    def is_packed(self) -> bool:
        return self.layout == "TND"

    @property
    def compressed_mask(self) -> tuple[int, int] | None:
        """The shape of the mask that stands for the mode's pattern, and is never read."""
        return _COMPRESSED_MASKS.get(self.sparse_mode)

    @property
    def band(self) -> Band | None:
        return band_of_mode(self.sparse_mode, self.before, self.after)

    @property
    def visited(self) -> Band:
        """The band outside which the device skips blocks."""
        by_tokens = Band.around(self.before, self.after) if self.sparse_mode == 0 else Band()
        return self.band or by_tokens

    def zeroes_rows_of(self, queries: Any, keys: Any) -> Any:
        """Whether wholly forbidden rows give 0, for lengths that are numbers or arrays.

        They do where the band of mode 0 leaves a row without keys. Other modes leave out the
        keys beyond their band, and so need no rule.
        """
        if self.zeroes_rows or self.sparse_mode != 0:
            return self.zeroes_rows
        return (self.visited.high < 0) | (queries - keys > -self.visited.low)


def require_integers(least: float = -math.inf, most: float = math.inf, **values: Any) -> None:
    span = f" from {least}" if math.isfinite(least) else ""
    span += f" to {most}" if math.isfinite(most) else ""
    for name, value in values.items():
        is_valid = isinstance(value, Integral) and least <= int(value) <= most
        require(is_valid, f"{name} must be a whole number{span}, not {value!r}")


def require_scale(value: Any) -> None:
    is_valid = isinstance(value, Real) and math.isfinite(value)
    require(is_valid, f"scale_value must be a finite number, not {value!r}")
