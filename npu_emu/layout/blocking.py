"""Each format, described once. Shape, packing, unpacking and the axis map follow from it."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from npu_emu.errors import require
from npu_emu.layout.formats import Format
from npu_emu.layout.low_rank import axis_letters
from npu_emu.layout.steps import Diagonal, Pad, ReshapeStep, Shape, Step, TransposeStep

TILE_ROWS = 16

# Device axes, in order. X1 and X0 are the block number and the lane of X, `*` merges axes, and
# X0' is a second copy of X0 with the values on the diagonal. A matrix has R rows and K columns.
_PATTERNS = {
    Format.NC1HWC0: "N C1 H W C0",
    Format.NC1HWC0_C04: "N C1 H W C0",
    Format.NDC1HWC0: "N D C1 H W C0",
    Format.C1HWNCoC0: "C1 H W N C0 C0'",
    Format.FRACTAL_Z: "G1*C1*H*W N1 N0 C0",
    Format.FRACTAL_Z_3D: "G1*D*C1*H*W N1 N0 C0",
    Format.FRACTAL_Z_C04: "C1 N1 N0 C0",
    Format.FRACTAL_NZ: "K1 R1 R0 K0",
    Format.FRACTAL_ZZ: "R1 K1 R0 K0",
}
_MATRIX_FRACTAL_Z = "R1 K1 K0 R0"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def groups_per_tile(groups: int, inputs: int, outputs: int, c0: int) -> int:
    """How many groups of `inputs` by `outputs` channels share one block-diagonal filter tile."""
    to_fill = math.lcm(c0 // math.gcd(inputs, c0), TILE_ROWS // math.gcd(outputs, TILE_ROWS))
    return min(to_fill, groups)


@dataclass(frozen=True)
class Blocking:
    """How an origin array becomes a device array.

    Attributes:
        shape: the device shape.
        names: a name for each origin axis: its letter, R and K for a matrix, else its number.
        factors: for each device axis, the (name, extent) pairs merged in it, outermost first.
        axes: for each origin axis, its device axes: (axis,), or (blocks, lanes), or () where
            it shares a device axis with others.
    """

    shape: Shape
    names: tuple[str, ...]
    factors: tuple[tuple[tuple[str, int], ...], ...]
    axes: tuple[tuple[int, ...], ...]
    steps: tuple[Step, ...]

    def pack(self, x: Any) -> Any:
        for step in self.steps:
            x = step.forward(x)
        return x

    def unpack(self, x: Any) -> Any:
        for step in reversed(self.steps):
            x = step.backward(x)
        return x


class _Recorder:
    """Rearranges named axes, and records the steps that would do the same to an array."""

    def __init__(self, names: tuple[str, ...], shape: Shape) -> None:
        self.extents = dict(zip(names, shape))
        self.steps: list[Step] = []

    @property
    def shape(self) -> Shape:
        return tuple(self.extents.values())

    def _become(self, step: type[ReshapeStep | Pad], extents: dict[str, int]) -> None:
        before, self.extents = self.shape, extents
        if before != self.shape:
            self.steps.append(step(before, self.shape))

    def _replace(self, name: str, parts: dict[str, int]) -> dict[str, int]:
        pieces = (parts if key == name else {key: size} for key, size in self.extents.items())
        return {key: size for piece in pieces for key, size in piece.items()}

    def split(self, name: str, lanes: int, outer: str, inner: str) -> None:
        blocks = ceil_div(self.extents[name], lanes)
        self._become(Pad, self.extents | {name: blocks * lanes})
        self._become(ReshapeStep, self._replace(name, {outer: blocks, inner: lanes}))

    def block(self, name: str, lanes: int) -> None:
        self.split(name, lanes, f"{name}1", f"{name}0")

    def double(self, name: str) -> None:
        self.steps.append(Diagonal(list(self.extents).index(name)))
        self.extents = self._replace(name, dict.fromkeys([name, f"{name}'"], self.extents[name]))

    def arrange(self, axes: dict[str, list[str]]) -> None:
        """Reorder and merge into `axes`. A name that one side lacks has extent 1."""
        wanted = [name for names in axes.values() for name in names]
        for name, extent in self.extents.items():
            require(name in wanted or extent == 1, f"it has no place for {name} = {extent}")
        self._become(
            ReshapeStep, {key: size for key, size in self.extents.items() if key in wanted}
        )
        present = [name for name in wanted if name in self.extents]
        order = tuple(list(self.extents).index(name) for name in present)
        if order != tuple(sorted(order)):
            self.steps.append(TransposeStep(order))
        self.extents = {name: self.extents[name] for name in present}
        extents = {
            key: math.prod(self.extents.get(name, 1) for name in names)
            for key, names in axes.items()
        }
        self._become(ReshapeStep, extents)

    def finish(self, pattern: str, names: tuple[str, ...], entangled: str = "") -> Blocking:
        axes = {axis: axis.split("*") for axis in pattern.split()}
        factors = tuple(
            tuple((name, self.extents.get(name, 1)) for name in merged) for merged in axes.values()
        )
        self.arrange(axes)
        position = {axis: index for index, axis in enumerate(axes)}

        def device_axes(name: str) -> tuple[int, ...]:
            parts = [name] if name in position else [f"{name}1", f"{name}0"]
            alone = name not in entangled and all(part in position for part in parts)
            return tuple(position[part] for part in parts) if alone else ()

        return Blocking(
            self.shape, names, factors, tuple(map(device_axes, names)), tuple(self.steps)
        )


@lru_cache(maxsize=8192)
def describe(
    shape: Shape, origin: Format, format: Format, c0: int, groups: int, reshape_type: str
) -> Blocking:
    if format is Format.ND:
        names = tuple(f"#{axis}" for axis in range(len(shape)))
        return _Recorder(names, shape).finish(" ".join(names), names)
    if format in (Format.FRACTAL_NZ, Format.FRACTAL_ZZ):
        return _matrix(shape, _PATTERNS[format], rows=TILE_ROWS, columns=c0)
    if format is Format.FRACTAL_Z and origin is Format.ND:
        require(groups == 1, "a matrix has no groups; give a filter's origin format")
        return _matrix(shape, _MATRIX_FRACTAL_Z, rows=c0, columns=TILE_ROWS)

    require(origin is not Format.ND, "its axes need names; give an origin format such as NCHW")
    names = tuple(axis_letters(len(shape), origin, reshape_type))
    recorder = _Recorder(names, shape)
    recorder.arrange({letter: [letter] for letter in origin.letters})
    if not format.is_blocked:
        return recorder.finish(" ".join(format.letters), names)

    entangled = ""
    if format is Format.FRACTAL_Z_C04:
        require(recorder.extents["C"] <= 4, "it holds at most 4 input channels")
        recorder.block("C", 4)
        recorder.arrange({"N": ["N"], "C": ["H", "W", "C1", "C0"]})
        entangled = "C"
    if groups > 1:
        _spread_groups(recorder, groups, c0)
        entangled = "NC"
    recorder.block("C", c0)
    if "N0" in _PATTERNS[format]:
        recorder.block("N", TILE_ROWS)
    if format is Format.C1HWNCoC0:
        recorder.double("C0")
        entangled = "C"
    return recorder.finish(_PATTERNS[format], names, entangled)


def _matrix(shape: Shape, pattern: str, *, rows: int, columns: int) -> Blocking:
    require(len(shape) >= 2, "it holds matrices; reshape a vector to (1, n) or (n, 1)")
    batch = tuple(f"#{axis}" for axis in range(len(shape) - 2))
    recorder = _Recorder((*batch, "R", "K"), shape)
    recorder.block("R", rows)
    recorder.block("K", columns)
    return recorder.finish(" ".join((*batch, pattern)), (*batch, "R", "K"))


def _spread_groups(recorder: _Recorder, groups: int, c0: int) -> None:
    """Lay the filters of neighbouring groups along the diagonal of one larger filter."""
    outputs, remainder = divmod(recorder.extents["N"], groups)
    require(outputs and not remainder, f"{groups} groups do not divide its output channels")
    recorder.split("N", outputs, "G", "n")
    recorder.block("G", groups_per_tile(groups, recorder.extents["C"], outputs, c0))
    recorder.double("G0")
    spatial = {letter: [letter] for letter in "DHW" if letter in recorder.extents}
    recorder.arrange({"G1": ["G1"], "N": ["G0", "n"], "C": ["G0'", "C"]} | spatial)
