"""The input that a range of sliding windows reads."""

from npu_emu.slicing.cuts import Range


def window_range(
    outputs: Range, *, extent: int, kernel: int, stride: int, dilation: int, pad: int
) -> tuple[Range, tuple[int, int]]:
    """The input range of `outputs`, and the tile's own (leading, trailing) pads.

    `pad` is the whole tensor's leading pad. A tile that lies wholly in the padding is given
    the nearest row, and a negative pad that crops it away again.
    """
    low = outputs[0] * stride - pad
    high = outputs[1] * stride - pad + dilation * (kernel - 1)
    first, last = (min(max(end, 0), extent - 1) for end in (low, high))
    return (first, last), (first - low, high - last)
