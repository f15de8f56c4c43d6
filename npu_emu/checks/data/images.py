"""Image files as a model's input: resized, normalised, and laid out as the model declares."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from npu_emu._base.arguments import as_integers, wrong_argument
from npu_emu._base.frozen import set_fields
from npu_emu._base.storage import accessing
from npu_emu.errors import NpuEmuError, require, require_known
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.target.numerics.dtypes import FLOAT32, is_float

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif"),
    *(".webp", ".tif", ".tiff", ".ppm", ".pgm"),
)

_LETTERBOX_GREY = 114


class UnstatedScale(NpuEmuError):
    """The fault is in the call, and so in no single sample."""


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """`Preprocess` turns an image into an input: (pixel - mean) * scale, for pixels of 0 to 255.

    Args:
        mean: one number, or one for each channel in the order of `channels`.
        scale: one number, or one for each channel in that order. A float input needs it, as no
            file says whether its model takes 0 to 1 or 0 to 255.
        channels: the order of the colours that the model takes.
        resize: "stretch" to the size; "crop" the middle after scaling; or "letterbox", which
            scales the whole image into the middle of a grey one. All are bilinear.
        size: (height, width). By default it is the model's, or where that is free, the image's.
    """

    mean: float | Sequence[float] = 0.0
    scale: float | Sequence[float] | None = None
    channels: Literal["RGB", "BGR"] = "RGB"
    resize: Literal["stretch", "crop", "letterbox"] = "stretch"
    size: Sequence[int] | None = None

    def __post_init__(self) -> None:
        require_known("channels", [self.channels], ["RGB", "BGR"])
        require_known("resize", [self.resize], ["stretch", "crop", "letterbox"])
        size = None if self.size is None else as_integers("size", self.size)
        if size is not None and (len(size) != 2 or min(size) < 1):
            raise wrong_argument("size", "(height, width)", self.size)
        scale = None if self.scale is None else _per_channel("scale", self.scale)
        set_fields(self, mean=_per_channel("mean", self.mean), scale=scale, size=size)


def read_image(path: Path, declared: Declared, preprocess: Preprocess) -> np.ndarray:
    """One image as the input `declared`, which is NCHW, NHWC, CHW or HWC. It fills the batch."""
    shape = declared.shape or ()
    require(len(shape) in (3, 4), f"{path} is an image, but {declared.name!r} is {declared}")
    *batch, first, middle, last = shape
    channels_last = last in (1, 3) and first not in (1, 3)
    channels, *extents = (last, first, middle) if channels_last else (first, middle, last)
    require(
        channels in (1, 3) or not isinstance(channels, int),
        f"{path} is an image, but {declared.name!r} is {declared}, without 1 or 3 channels",
    )
    dtype = declared.dtype or FLOAT32
    if is_float(dtype) and preprocess.scale is None:
        raise UnstatedScale(
            f"{path} has pixels of 0 to 255, and {declared.name!r} takes floats; state the model's "
            "scale, as in --scale 1/255 or --scale 1 (preprocess=Preprocess(scale=...))"
        )
    image = read_resized(path, "L" if channels == 1 else "RGB", extents, preprocess)
    pixels = np.atleast_3d(np.asarray(image, FLOAT32))
    if preprocess.channels == "BGR":
        pixels = pixels[..., ::-1]
    mean, scale = np.asarray(preprocess.mean, FLOAT32), np.asarray(preprocess.scale or 1, FLOAT32)
    require(
        max(mean.size, scale.size) <= pixels.shape[-1],
        f"{declared.name!r} has one channel, so mean and scale are one number each",
    )
    values = (pixels - mean) * scale
    require(
        is_float(dtype) or np.array_equal(values, values.astype(dtype)),
        f"{declared.name!r} is {dtype}, which cannot hold these pixels; leave out mean and scale",
    )
    values = values if channels_last else values.transpose(2, 0, 1)
    copies = [count if isinstance(count, int) else 1 for count in batch]
    return np.tile(values.astype(dtype), (*copies, 1, 1, 1))


def read_resized(
    path: Path, mode: str, extents: Sequence[int | str | None], preprocess: Preprocess
) -> Image.Image:
    """Decode an image to the height and width in `extents`. Where one is free, it keeps its own."""
    image = _decoded(path, mode)
    own = (dim if isinstance(dim, int) else size for dim, size in zip(extents, image.size[::-1]))
    height, width = preprocess.size or own
    return _resized(image, (width, height), preprocess.resize)


def _per_channel(name: str, given: object) -> tuple[float, ...]:
    values = np.ravel(np.asarray(given, object))
    numbers = all(isinstance(value, int | float | np.number) for value in values)
    if not (numbers and values.size in (1, 3) and np.isfinite(values.astype(float)).all()):
        raise wrong_argument(name, "one number, or one for each of three channels", given)
    return tuple(map(float, values))


def _decoded(path: Path, mode: str) -> Image.Image:
    with accessing("read", path), path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
                opened = Image.open(file)
                # The further pictures in a camera's JPEG are previews.
                frames = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)
                require(frames == 1, f"{path} holds {frames} pictures; save each as a file")
                image = ImageOps.exif_transpose(opened)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning):
            raise NpuEmuError(f"{path} has over {Image.MAX_IMAGE_PIXELS:,} pixels") from None
        except (OSError, ValueError, SyntaxError, EOFError, TypeError, IndexError):
            raise NpuEmuError(f"{path} is not a whole image file") from None
    require(
        not image.mode.startswith(("I", "F")),
        f"{path} has more than 8 bits to a channel; save the preprocessed tensor as .npy",
    )
    return image.convert(mode)


def _resized(image: Image.Image, size: tuple[int, int], how: str) -> Image.Image:
    bilinear = Image.Resampling.BILINEAR
    if how == "crop":
        return ImageOps.fit(image, size, bilinear)
    if how == "letterbox":
        return ImageOps.pad(image, size, bilinear, (_LETTERBOX_GREY,) * len(image.getbands()))
    return image.resize(size, bilinear)
