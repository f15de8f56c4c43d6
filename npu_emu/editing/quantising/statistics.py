"""What tuning keeps of the data that a layer reads."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.core.images import spatial_shape
from npu_emu.ops.cube.conv import ForwardConvolution
from npu_emu.runtime.stepping import Step
from npu_emu.target.numerics.dtypes import FLOAT32

_ROWS_OF_A_SAMPLE = 2048
_MOST_TERMS = 8192  # A Gram matrix of so many takes 256 MiB.


class DataStatistics:
    """A row is the data under the filter at one place, or one row of a product's left factor.

    Attributes:
        lows, highs: of each channel, for each sample.
        gram: (groups, terms, terms), the sum of the outer products of `rows` rows. A layer with
            very many terms has none.
    """

    def __init__(self) -> None:
        self.lows: list[np.ndarray] = []
        self.highs: list[np.ndarray] = []
        self.gram: np.ndarray | None = None
        self.rows = self.pixels = 0
        self._squares = self._nonzeros = np.zeros(())

    @property
    def mean_squares(self) -> np.ndarray:
        return self._squares / self.pixels

    @property
    def nonzero_shares(self) -> np.ndarray:
        return self._nonzeros / self.pixels

    def see(self, step: Step) -> None:
        data, weights = step.inputs[:2]
        assert data
        assert weights
        x, op = to_numpy(data).astype(FLOAT32, copy=False), step.node.op
        if isinstance(op, ForwardConvolution):
            x = np.moveaxis(x.reshape(*x.shape[:2], *spatial_shape(data.desc)), 1, -1)
            windows, groups = _windows(x, op, spatial_shape(weights.desc)), op.groups
            places = windows.shape[: x.ndim - 1]
        else:
            windows, groups = x.reshape(-1, x.shape[-1]), 1
            places = windows.shape[:1]
        if not (x.size and windows.size):
            return
        pixels = x.reshape(-1, x.shape[-1])
        self.lows.append(pixels.min(0, initial=0))
        self.highs.append(pixels.max(0, initial=0))
        self.pixels += len(pixels)
        self._squares = self._squares + np.square(pixels).sum(0, dtype=np.float64)
        self._nonzeros = self._nonzeros + np.count_nonzero(pixels, 0)
        chosen = np.random.default_rng(self.rows).permutation(np.prod(places))[:_ROWS_OF_A_SAMPLE]
        rows = windows[np.unravel_index(chosen, places)].reshape(len(chosen), groups, -1)
        if rows.shape[-1] <= _MOST_TERMS:
            self.rows += len(rows)
            gram = rows.transpose(1, 2, 0) @ rows.transpose(1, 0, 2)
            self.gram = gram if self.gram is None else np.add(self.gram, gram, out=gram)


def _windows(pixels: np.ndarray, op: ForwardConvolution, kernel: tuple[int, ...]) -> np.ndarray:
    """A view (N, *places, C, *kernel) of channels-last pixels."""
    window = op.window(kernel)
    padded = np.pad(pixels, [(0, 0), *np.maximum(window.pads, 0), (0, 0)])
    view = sliding_window_view(padded, window.reach, range(1, pixels.ndim - 1))  # type: ignore[call-overload]
    strides, dilations = (
        [slice(None, None, n) for n in x] for x in (window.strides, window.dilations)
    )
    return view[:, *strides, :, *dilations]
