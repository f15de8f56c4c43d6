"""The input shapes that a converted model accepts: static ones, ranges or gears (CANN 9's guide).

Flags that cannot bind the shapes are refused. Those that can may still break a rule of ATC's.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npu_emu.errors import atc_requires, require, require_known
from npu_emu.target.atc.shape_flags import (
    ANY_SIZE,
    GEAR_FLAGS,
    Extents,
    Shape,
    parse_gears,
    parse_input_shape,
)
from npu_emu.target.chips import Chip

FileShape = Sequence[int | str | None] | None
"""A shape as an ONNX file declares it, if it does."""

_FORMATS = ("NCHW", "NHWC", "ND", "NCDHW", "NDHWC")
_IMAGE_AXES = {"NCHW": [2, 3], "NHWC": [1, 2]}
_MOST_GEARS = 100


@dataclass(frozen=True, eq=False)
class InputShapes:
    """What the flags say of the inputs that they name.

    Attributes:
        gear_flag: the flag that lists the gears, if there are any.
        gears: for each gear, the whole shapes of the inputs that depend on it.
        examples: shapes that are accepted, for random inputs. Those of gears are the largest.
        breaches: the rules of ATC's that the flags break.
    """

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    input_format: str | None = None
    gear_flag: str | None = None
    gears: Sequence[Mapping[str, tuple[int, ...]]] = ()
    examples: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    breaches: Sequence[str] = ()

    @property
    def extents(self) -> dict[str, tuple[int | None, ...]]:
        """Give the shapes with None for a range or a -1."""
        return {
            name: tuple(size if isinstance(size, int) else None for size in shape)
            for name, shape in self.shapes.items()
        }

    def has_range(self, name: str) -> bool:
        return not self.gears and bool(_free_axes(self.shapes.get(name, ())))

    def check(self, given: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse the shapes of a call if they are no gear, or lie outside a range."""
        if self.gears:
            geared = {name: given[name] for name in self.gears[0]}
            require(
                geared in self.gears,
                f"the shape {_spelt(geared)} is no gear of --{self.gear_flag}, and a device pads "
                f"nothing; the gears are {' or '.join(map(_spelt, self.gears))}",
            )
        for name, shape in self.shapes.items():
            for axis, (size, allowed) in enumerate(zip(given[name], shape)):
                require(
                    isinstance(allowed, int) or allowed.nearest(size) == size,
                    f"input {name!r} has the size {size} on axis {axis}, outside the range "
                    f"{allowed} of --input_shape",
                )


def read_input_shapes(
    declared: Mapping[str, FileShape], chip: Chip, flags: Mapping[str, str]
) -> InputShapes:
    """Read input_shape, input_format and the gear flags, for a model with the inputs `declared`."""
    given = {flag: flags[flag] for flag in GEAR_FLAGS if flag in flags}
    shapes = {
        **parse_input_shape(flags.get("input_shape", "")),
        **parse_input_shape(flags.get("input_shape_range", "")),
    }
    require_known("input in --input_shape", shapes, declared)
    for name, shape in shapes.items():
        own = declared[name]
        require(
            own is None or len(own) == len(shape),
            f"--input_shape gives {name!r} {len(shape)} axes, but it has {len(own or ())}",
        )
    input_format = flags.get("input_format", "").strip().upper() or None
    require_known("--input_format", filter(None, [input_format]), _FORMATS)
    examples = {name: _example(shape, declared[name]) for name, shape in shapes.items()}
    atc_requires(len(given) < 2, f"--{' and --'.join(given)} exclude each other (E10009)")
    if not given:
        is_refused = not chip.architecture.takes_shape_ranges and any(
            map(_free_axes, shapes.values())
        )
        breach = f"{chip.name} takes no range of shapes; bind every dimension, or give gears"
        return InputShapes(shapes, input_format, examples=examples, breaches=[breach] * is_refused)
    [(flag, text)] = given.items()
    sizes = parse_gears(flag, text)
    gears = _gears(flag, sizes, shapes, input_format)
    breaches = list(_breaches(flag, sizes, input_format))
    largest = max(gears, key=lambda gear: sum(map(math.prod, gear.values())))
    return InputShapes(shapes, input_format, flag, gears, examples | largest, breaches)


def _gears(
    flag: str, sizes: list[tuple[int, ...]], shapes: Mapping[str, Shape], input_format: str | None
) -> list[dict[str, tuple[int, ...]]]:
    free = {name: axes for name, shape in shapes.items() if (axes := _free_axes(shape))}
    atc_requires(free, f"--{flag} needs a -1 in --input_shape, on each axis that it sets")
    for name, axes in free.items():
        atc_requires(
            all(shapes[name][axis] == ANY_SIZE for axis in axes),
            f"with --{flag}, --input_shape takes -1 and no range for {name!r} (E10040)",
        )
        if flag == "dynamic_batch_size":
            atc_requires(
                axes == [0], f"with --{flag}, {name!r} may have -1 only on axis 0 (E10018)"
            )
        elif flag == "dynamic_image_size":
            layout = "NHWC" if input_format == "NHWC" else "NCHW"
            atc_requires(
                axes == _IMAGE_AXES[layout] and len(shapes[name]) == len(layout),
                f"with --{flag}, {name!r} must be {layout} with -1 on just H and W (E10019)",
            )
    counts = list(map(len, free.values()))
    count = sum(counts) if flag == "dynamic_dims" else counts[0]
    gears = []
    for gear in sizes:
        atc_requires(
            len(gear) == count,
            f"the gear {','.join(map(str, gear))} of --{flag} must have one size for each -1, "
            f"which makes {count}",
        )
        pending = iter(gear if flag == "dynamic_dims" else gear * len(free))
        gears.append(
            {n: tuple(d if isinstance(d, int) else next(pending) for d in shapes[n]) for n in free}
        )
    return gears


def _breaches(flag: str, sizes: list[tuple[int, ...]], input_format: str | None) -> Iterator[str]:
    if not 2 <= len(sizes) <= _MOST_GEARS:
        yield f"--{flag} must have 2 to {_MOST_GEARS} gears, not {len(sizes)}"
    if len(set(sizes)) < len(sizes):
        yield f"--{flag} lists a gear twice"
    if flag == "dynamic_dims" and input_format != "ND":
        yield f"--{flag} needs --input_format=ND"
    if flag == "dynamic_image_size" and input_format not in (None, *_IMAGE_AXES):
        yield f"--{flag} needs --input_format=NCHW"


def _example(shape: Shape, own: FileShape) -> tuple[int, ...]:
    """Give each range the size that is nearest to the file's own, or else to 1."""
    usual = (size if isinstance(size, int) else 1 for size in own or [1] * len(shape))
    return tuple(d if isinstance(d, int) else d.nearest(size) for d, size in zip(shape, usual))


def _free_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if isinstance(size, Extents)]


def _spelt(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
