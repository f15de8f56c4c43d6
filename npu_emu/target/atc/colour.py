"""The colour matrices that ATC's guide publishes for AIPP (CANN 9), in units of 1/256."""

from typing import NamedTuple

Matrix = tuple[int, ...]
"""Nine entries, row by row."""


class Conversion(NamedTuple):
    """`bias` is taken from a YUV input, or added to a YUV output."""

    name: str
    matrix: Matrix
    bias: tuple[int, int, int]


FULL_RANGE, NARROW_RANGE = (0, 128, 128), (16, 128, 128)

JPEG_TO_RGB = Conversion(
    "BT.601 full range", (256, 0, 359, 256, -88, -183, 256, 454, 0), FULL_RANGE
)
VIDEO_TO_RGB = Conversion(
    "BT.601 narrow range", (298, 0, 409, 298, -100, -208, 298, 516, 0), NARROW_RANGE
)
RGB_TO_VIDEO = Conversion(
    "BT.601 narrow range", (66, 129, 25, -38, -74, 112, 112, -94, -18), NARROW_RANGE
)

FROM_YUV = (
    JPEG_TO_RGB,
    VIDEO_TO_RGB,
    Conversion("BT.709 full range", (256, 0, 403, 256, -48, -120, 256, 475, 0), FULL_RANGE),
    Conversion("BT.709 narrow range", (298, 0, 459, 298, -55, -136, 298, 541, 0), NARROW_RANGE),
    Conversion("gray", (256, 0, 0, 0, 0, 0, 0, 0, 0), (0, 0, 0)),
)
FROM_RGB = (
    Conversion("BT.601 full range", (77, 150, 29, -43, -85, 128, 128, -107, -21), FULL_RANGE),
    RGB_TO_VIDEO,
    Conversion("BT.709 full range", (55, 183, 19, -29, -99, 128, 128, -116, -12), FULL_RANGE),
    Conversion("BT.709 narrow range", (47, 157, 16, -26, -87, 112, 112, -102, -10), NARROW_RANGE),
    Conversion("gray", (76, 150, 30, 0, 0, 0, 0, 0, 0), (0, 0, 0)),
)


def with_rows(matrix: Matrix, order: tuple[int, int, int]) -> Matrix:
    return tuple(entry for row in order for entry in matrix[3 * row : 3 * row + 3])


def as_bgr(matrix: Matrix) -> Matrix:
    """Give the matrix that makes blue first where `matrix` makes red first, and the reverse."""
    return with_rows(matrix, (2, 1, 0))


def find_conversion(matrix: Matrix, from_yuv: bool) -> Conversion | None:
    """Find the published conversion that has this matrix, in either order of its outputs."""
    other_order = as_bgr(matrix) if from_yuv else with_rows(matrix, (0, 2, 1))
    published = FROM_YUV if from_yuv else FROM_RGB
    return next((each for each in published if each.matrix in (matrix, other_order)), None)
