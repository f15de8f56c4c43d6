"""The ATC command that converts the adapted file."""

from collections.abc import Iterable, Mapping

from npu_emu._base.storage import shell_word
from npu_emu.checks.data.datasets import Sample, Unusable
from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.values import extents
from npu_emu.frontend.precheck.skeleton import InputShapes
from npu_emu.target.atc.shape_flags import ANY_SIZE, Extents, Shape

_ONNX_FRAMEWORK = "5"


def atc_command(flags: Mapping[str, object]) -> str:
    """For a POSIX shell. A flag with no value is left out."""
    given = {"framework": _ONNX_FRAMEWORK, **flags}
    words = (f"--{name}={shell_word(str(value))}" for name, value in given.items() if value)
    return " ".join(["atc", *words])


def input_shape_flag(shapes: Mapping[str, Shape]) -> str:
    def spelt(shape: Shape) -> str:
        return ",".join("-1" if size == ANY_SIZE else str(size) for size in shape)

    return ";".join(f"{name}:{spelt(shape)}" for name, shape in shapes.items())


def without_ranges(shapes: Mapping[str, Shape]) -> InputShapes:
    return {
        name: tuple(size if isinstance(size, int) else None for size in shape)
        for name, shape in shapes.items()
    }


def shapes_of_samples(
    draft: Draft, given: Mapping[str, Shape], samples: Iterable[Sample | Unusable]
) -> dict[str, Shape]:
    """For each free input that is not `given`, the shape or the range that the samples have."""
    seen: dict[str, set[tuple[int, ...]]] = {
        value.name or "": set()
        for value in draft.graph.inputs
        if value.name not in given and ((shape := extents(value)) is None or None in shape)
    }
    for sample in samples if seen else ():
        for name in seen if isinstance(sample, Sample) else ():
            seen[name].add(tuple(sample.feeds[name].shape))  # type: ignore[union-attr]
    return {
        name: tuple(
            sizes[0] if len(set(sizes)) == 1 else Extents(min(sizes), max(sizes))
            for sizes in zip(*shapes)
        )
        for name, shapes in seen.items()
        if len(set(map(len, shapes))) == 1
    }
