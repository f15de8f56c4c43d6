"""The pixels that a RoI reads: a grid of bilinear samples in each bin, or a block of pixels."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from npu_emu._base.jax_internals import materialised
from npu_emu.errors import require
from npu_emu.layout.blocking import ceil_div
from npu_emu.ops.detection.bilinear import Plane, corners
from npu_emu.ops.detection.taps import NOTHING
from npu_emu.target.numerics import exact

MOST_SAMPLES = 1024
_SAMPLES_PER_STEP = 4
_PIXELS_PER_STEP = 8


def check_grid(pooled_height: int, pooled_width: int, samples: int = 0) -> None:
    require(
        all(isinstance(size, int) and size > 0 for size in (pooled_height, pooled_width)),
        f"the pooled size takes positive integers, not {pooled_height} x {pooled_width}",
    )
    require(
        isinstance(samples, int) and samples <= MOST_SAMPLES,
        f"the samples per side of a bin are an integer up to {MOST_SAMPLES}, not {samples}",
    )


def find_image(index: Array, images: int, *coordinates: Array) -> tuple[Array, Array]:
    """The image of each RoI as int32, and whether that exists and the RoI is finite."""
    usable = (index > -1) & (index < images) & jnp.isfinite(jnp.stack(coordinates)).all(0)
    return jnp.where(usable, index, 0).astype(jnp.int32), usable


class Side(NamedTuple):
    """One axis of each RoI, in its own frame: sample p of bin k lies at
    start + k * bin + (p + 0.5) * bin / samples.

    Of the samples of bin k, only `visited` from `first[k]` on can touch the map. They are
    counted in floats, because a RoI may be of any size.
    """

    start: Array
    bin: Array
    samples: Array
    first: Array
    visited: Array

    @classmethod
    def of(
        cls, start: Array, bin: Array, bins: int, ratio: int, middle: Array, reach: Array
    ) -> Self:
        """A side with `ratio` samples in each bin, or one for each pixel if that is 0.

        The feature map lies within `reach` of `middle`, which bounds the samples to visit.
        """
        if ratio > 0:
            samples = jnp.full_like(bin, ratio)
            return cls(start, bin, samples, jnp.zeros((len(bin), bins), bin.dtype), samples)
        samples = jnp.maximum(jnp.ceil(bin), 0)
        spacing = jnp.where(samples > 1, bin / samples, 1)
        visited = jnp.minimum(samples, jnp.ceil(2 * reach / spacing) + 4)
        ahead = (middle - reach - start)[:, None] - _indices(bins, bin) * bin[:, None]
        first = jnp.clip(jnp.floor(ahead / spacing[:, None]) - 2, 0, (samples - visited)[:, None])
        return cls(start, bin, samples, first, visited)

    def positions(self, visits: Array) -> Array:
        """The positions (K, bins) of one RoI's samples with the indices `visits` (K,)."""
        index = self.first[None] + visits.astype(self.bin.dtype)[:, None]
        edges = self.start + exact.multiply(self.bin, _indices(len(self.first), self.bin))
        return edges[None] + exact.divide((index + 0.5) * self.bin, self.samples)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SampleGrid:
    """The taps of RoIAlign. The RoI's frame has its origin at (y, x), and is turned by an angle."""

    plane: Plane
    y: Array
    x: Array
    cos: Array
    sin: Array
    down: Side
    across: Side
    total: Array
    ratio: int = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        plane: Plane,
        usable: Array,
        starts: Array,
        bin_sizes: Array,
        pooled: tuple[int, int],
        ratio: int,
        frame: tuple[Array, Array, Array] | None = None,
    ) -> Self:
        """`starts` and `bin_sizes` are (2, RoIs), down and across. `frame` is (y, x, angle); by
        default it is the map's own."""
        y, x, angle = frame or (jnp.zeros_like(starts[0]),) * 3
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        plane = Plane(*(jnp.broadcast_to(jnp.asarray(part, jnp.int32), y.shape) for part in plane))
        height, width = (jnp.asarray(length, y.dtype) for length in plane[1:])
        to_y, to_x = (height - 1) / 2 - y, (width - 1) / 2 - x
        middles = to_x * sin + to_y * cos, to_x * cos - to_y * sin
        reaches = [
            (jnp.abs(cos) * (along + 1) + jnp.abs(sin) * (other + 1)) / 2
            for along, other in ((height, width), (width, height))
        ]
        down, across = [
            Side.of(*side) for side in zip(starts, bin_sizes, pooled, [ratio] * 2, middles, reaches)
        ]
        usable &= jnp.isfinite(down.bin) & jnp.isfinite(across.bin)
        total = jnp.where(usable, down.visited * across.visited, 0).astype(jnp.int32)
        return cls(plane, y, x, cos, sin, down, across, total, ratio)

    @property
    def bins(self) -> int:
        return self.down.first.shape[-1] * self.across.first.shape[-1]

    @property
    def per_step(self) -> int:
        return 1 if self.ratio == 1 else _SAMPLES_PER_STEP

    @property
    def steps(self) -> Array | int:
        return -(-(self.ratio**2 if self.ratio > 0 else self.total) // self.per_step)

    @property
    def counts(self) -> Array | int:
        if self.ratio > 0:
            return self.ratio**2
        samples = jnp.where(self.total > 0, self.down.samples * self.across.samples, 1)
        return jnp.full(self.bins, samples)

    def points(self, visits: Array) -> tuple[Array, Array]:
        """The map coordinates y and x, each (K, bins), of one RoI's samples `visits` (K,)."""
        p, q = jnp.divmod(visits, jnp.maximum(self.across.visited.astype(jnp.int32), 1))
        v, u = self.down.positions(p)[:, :, None], self.across.positions(q)[:, None, :]
        y, x = self.on_map(v, u)
        return y.reshape(-1, self.bins), x.reshape(-1, self.bins)

    def on_map(self, v: Array, u: Array) -> tuple[Array, Array]:
        """The map coordinates (y, x) of the points `v` down and `u` across in one RoI's frame."""
        return self.y - u * self.sin + v * self.cos, self.x + u * self.cos + v * self.sin

    def at(self, step: Array) -> tuple[Array, Array]:
        visits = step * self.per_step + jnp.arange(self.per_step, dtype=jnp.int32)
        # Otherwise XLA works out each point again for every row and every weight.
        y, x = map(materialised, self.points(visits))
        rows, weights = corners(self.plane, y, x, "clamp")
        rows = jnp.where((visits < self.total)[None, :, None], rows, NOTHING)
        return rows.reshape(-1, self.bins), weights.reshape(-1, self.bins)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PixelBlocks:
    """Taps that read each pixel of a bin once. All are int32, (RoIs, bins).

    A bin has `height` by `width` pixels, and the first is row `corner` of the table. The next
    pixel down is `pitch` rows further.
    """

    corner: Array
    height: Array
    width: Array
    pitch: int = field(metadata={"static": True})

    @classmethod
    def of(
        cls,
        start: Array,
        rows: tuple[Array, Array],
        columns: tuple[Array, Array],
        pitch: int,
    ) -> Self:
        """`rows` (RoIs, ph) and `columns` (RoIs, pw) are (first, end) on the map that begins at
        `start`, which broadcasts to (RoIs, ph, pw)."""
        (top, bottom), (left, right) = (e[:, :, None] for e in rows), (e[:, None] for e in columns)
        corner = start + top * pitch + left
        parts = jnp.broadcast_arrays(corner, (bottom - top).clip(0), (right - left).clip(0))
        corner, height, width = (jax.lax.collapse(part, 1) for part in parts)
        return cls(corner, height, width, pitch)

    @property
    def bins(self) -> int:
        return self.corner.shape[-1]

    @property
    def steps(self) -> Array:
        return -(-(self.height * self.width).max(initial=0) // _PIXELS_PER_STEP)

    @property
    def counts(self) -> Array:
        return jnp.maximum(self.height * self.width, 1)

    def at(self, step: Array) -> tuple[Array, Array]:
        pixels = step * _PIXELS_PER_STEP + jnp.arange(_PIXELS_PER_STEP, dtype=jnp.int32)
        down, across = jnp.divmod(pixels[:, None], jnp.maximum(self.width, 1)[None])
        rows = self.corner[None] + down * self.pitch + across
        inside = pixels[:, None] < (self.height * self.width)[None]
        return jnp.where(inside, rows, NOTHING), jnp.ones(rows.shape, jnp.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LaneTaps:
    """Position-sensitive taps in flattened NC1HWC0 data, where each row is a single element.

    There is one bin for each element of a RoI's result in NC1HWC0. Output channel o of bin b of
    `pixels` reads input channel o * pixels.bins + b.

    Attributes:
        pixels: the pixels of each bin, as rows of C0 lanes in the first block of its image.
        channels, lanes: C and C0 of the result.
        area: H * W, the number of rows from one block to the next.
    """

    pixels: PixelBlocks
    channels: int = field(metadata={"static": True})
    lanes: int = field(metadata={"static": True})
    area: int = field(metadata={"static": True})

    @property
    def _shape(self) -> tuple[int, int, int]:
        return ceil_div(self.channels, self.lanes), self.pixels.bins, self.lanes

    @property
    def bins(self) -> int:
        return math.prod(self._shape)

    @property
    def steps(self) -> Array:
        return self.pixels.steps

    @property
    def counts(self) -> Array:
        return jnp.broadcast_to(self.pixels.counts[:, None], self._shape).ravel()

    def at(self, step: Array) -> tuple[Array, Array]:
        _, block, bin, lane = np.indices((1, *self._shape), np.int32)
        output = block * self.lanes + lane
        source_block, source_lane = np.divmod(output * self.pixels.bins + bin, self.lanes)
        offsets = source_block * self.area * self.lanes + source_lane
        pixels = self.pixels.at(step)[0][:, None, :, None]
        is_read = (pixels != NOTHING) & (output < self.channels)
        rows = jnp.where(is_read, pixels * self.lanes + offsets, NOTHING).reshape(-1, self.bins)
        return rows, jnp.ones(rows.shape, jnp.float32)


def _indices(count: int, like: Array) -> Array:
    return jnp.arange(count, dtype=like.dtype).reshape((1,) * like.ndim + (count,))
