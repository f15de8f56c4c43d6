"""What PromptFlashAttention and IncreFlashAttention share."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from npu_emu.errors import require
from npu_emu.ops.attention.online import ForwardAttention
from npu_emu.ops.attention.settings import Given, require_integers, require_scale
from npu_emu.ops.attention.shapes import MOST_HEADS, Sizes


@dataclass(frozen=True)
class InferenceAttention(ForwardAttention):
    """The device has no backward operator for these, so their gradient is JAX's own.

    Attributes:
        int8_inputs: the scales of an int8 query or result, which are refused.
    """

    num_heads: int
    scale_value: float = 1.0

    int8_inputs: ClassVar[tuple[str, ...]]

    def validate(self) -> None:
        key_heads = self.settings.key_heads or 0
        require_integers(1, MOST_HEADS, num_heads=self.num_heads)
        require_integers(0, num_key_value_heads=key_heads)
        require(
            self.num_heads % key_heads == 0,
            f"num_key_value_heads, {key_heads}, must divide num_heads, {self.num_heads}",
        )
        require_scale(self.scale_value)

    def _with_heads(self, heads: int, key_heads: int) -> Self:
        return replace(self, num_heads=heads, num_key_value_heads=key_heads)  # type: ignore[call-arg]

    def _check(self, descs: Given, sizes: Sizes) -> None:
        for name in self.int8_inputs:
            require(
                name not in descs, f"{name} is for an int8 query or result, which is not emulated"
            )
        super()._check(descs, sizes)
