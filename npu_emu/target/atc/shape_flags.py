"""The syntax of --input_shape and of the three flags that list gears."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from npu_emu.errors import NpuEmuError, require
from npu_emu.target.atc.flags import split_entries

_COLONS, _SEMICOLONS = ":\uff1a", ";\uff1b"
_GEAR_EXAMPLES = {
    "dynamic_batch_size": "1,2,4",
    "dynamic_image_size": "416,416;832,832",
    "dynamic_dims": "20,1;40,2",
}
GEAR_FLAGS = tuple(_GEAR_EXAMPLES)


class Extents(NamedTuple):
    """The sizes that an axis may have, both ends included. `high` is None if there is no end."""

    low: int
    high: int | None

    def __str__(self) -> str:
        return f"{self.low}~{-1 if self.high is None else self.high}"

    def nearest(self, size: int) -> int:
        return max(self.low, size if self.high is None else min(size, self.high))


ANY_SIZE = Extents(0, None)
Shape = tuple[int | Extents, ...]


def parse_input_shape(text: str) -> dict[str, Shape]:
    """Read "a:1,3,224,224;b:-1,1~77;scalar:". A shape may stand in square brackets."""

    def extent(word: str) -> int | Extents:
        if word == "-1":
            return ANY_SIZE
        if ends := re.fullmatch(r"(\d{1,18}) *~ *(\d{1,18}|-1)", word):
            low, high = int(ends[1]), int(ends[2])
            require(high == -1 or low <= high, f"--input_shape has the empty range {word}")
            return Extents(low, None if high == -1 else high)
        if not re.fullmatch(r"\d{1,18}", word):
            raise NpuEmuError(f'--input_shape looks like "a:1,3,224,224;b:1,77", not "{text}"')
        return int(word)

    shapes = {}
    for entry in split_entries(re.sub(rf"(?<=[\d\s{_COLONS}])[{_SEMICOLONS}]", ";", text)):
        cut = max(map(entry.rfind, _COLONS))
        require(cut >= 0, f'--input_shape needs a name before each shape, as in "input:{entry}"')
        name, dims = entry[:cut], unicodedata.normalize("NFKC", entry[cut + 1 :]).strip("[] ")
        shapes[name.strip()] = tuple(extent(word.strip()) for word in dims.split(",") if dims)
    return shapes


def format_input_shape(shapes: Mapping[str, Shape]) -> str:
    def spelt(shape: Shape) -> str:
        return ",".join("-1" if size == ANY_SIZE else str(size) for size in shape)

    return ";".join(f"{name}:{spelt(shape)}" for name, shape in shapes.items())


def parse_gears(flag: str, text: str) -> list[tuple[int, ...]]:
    plain = unicodedata.normalize("NFKC", text)
    entries = split_entries(plain.replace(",", ";") if flag == "dynamic_batch_size" else plain)
    gears = [[word.strip() for word in entry.split(",")] for entry in entries]
    require(
        gears and all(re.fullmatch(r"0*[1-9]\d{0,17}", word) for gear in gears for word in gear),
        f'--{flag} takes sizes from 1 up, as in "{_GEAR_EXAMPLES[flag]}", not "{text}"',
    )
    return [tuple(map(int, gear)) for gear in gears]
