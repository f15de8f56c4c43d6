"""A chip and a precision mode, as the static argument that kernels and lowering consult."""

import copy
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from jax import Array

from npu_emu._base.arguments import as_flag
from npu_emu._base.frozen import set_fields
from npu_emu.errors import NoKernel, atc_requires, blame, require
from npu_emu.target.architectures import FORMULAS, Architecture, KernelForms
from npu_emu.target.chips import DEFAULT_SOC, Chip, find_chip
from npu_emu.target.kernel_steps import NO_STEPS
from npu_emu.target.numerics import rounding
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, is_float
from npu_emu.target.numerics.mixlist import MixList
from npu_emu.target.numerics.modes import Precision, find_precision
from npu_emu.target.readings import Reading

_MIXED = {
    Precision.ALLOW_MIX_PRECISION_FP16: FLOAT16,
    Precision.ALLOW_MIX_PRECISION_BF16: BFLOAT16,
}


@dataclass(frozen=True, init=False)
class Numerics:
    """`Numerics` says how a chip computes in a precision mode. Operators take it as `numerics=`.

    Args:
        soc: a --soc_version name.
        precision: a --precision_mode or --precision_mode_v2 name, or "reference".
        saturate: whether fp16 and bf16 overflow saturates; by default, as the chip does.
        hf32_conv: whether the float32 operands of a convolution are first rounded to HF32.
        hf32_matmul: whether those of a matrix product are.
        mixlist: changes to the lists of the mixed modes, as a --modify_mixlist file holds them.
    """

    chip: Chip
    precision: Precision
    saturate: bool
    hf32_conv: bool
    hf32_matmul: bool
    mixlist: MixList
    _takes_steps: bool
    _readings: tuple[Reading, ...]

    def __init__(
        self,
        soc: str | Chip = DEFAULT_SOC,
        precision: str = "force_fp16",
        *,
        saturate: bool | None = None,
        hf32_conv: bool = True,
        hf32_matmul: bool = False,
        mixlist: MixList | Mapping[str, Any] | None = None,
    ) -> None:
        chip, mode = find_chip(soc), find_precision(precision)
        saturate = None if saturate is None else as_flag("saturate", saturate)
        hf32_conv = as_flag("hf32_conv", hf32_conv)
        hf32_matmul = as_flag("hf32_matmul", hf32_matmul)
        if not isinstance(mixlist, MixList):
            with blame("mixlist"):
                mixlist = MixList.from_mapping(mixlist or {})
        on_chip = mode is not Precision.REFERENCE
        has_bf16, has_hf32 = (d in chip.architecture.cube_dtypes for d in (BFLOAT16, FLOAT32))
        always_saturates = not chip.architecture.can_overflow
        atc_requires(
            has_bf16 or "bf16" not in mode,
            f"{chip.name} has no bf16, so it cannot run {mode}; use an fp16 mode or another chip",
        )
        require(
            not (on_chip and always_saturates and saturate is False),
            f"{chip.name} always saturates; only the 910B1-4 and 910_93 have IEEE overflow",
        )
        set_fields(
            self,
            chip=chip,
            precision=mode,
            saturate=on_chip and bool(always_saturates or saturate),
            hf32_conv=on_chip and has_hf32 and hf32_conv,
            hf32_matmul=on_chip and has_hf32 and hf32_matmul,
            mixlist=mixlist,
            _takes_steps=on_chip,
            _readings=(),
        )

    def __repr__(self) -> str:
        return f"Numerics({self})"

    def __str__(self) -> str:
        if self.is_reference:
            return "reference"
        overflow = "saturating" if self.saturate else "IEEE"
        return f"{self.chip.name}, {self.precision}, {overflow} overflow"

    @property
    def is_reference(self) -> bool:
        """Whether it keeps the model's own dtypes, and ignores the chip."""
        return self.precision is Precision.REFERENCE

    @property
    def forms(self) -> KernelForms:
        """What a kernel asks when its steps vary by chip."""
        if self.is_reference:
            return FORMULAS
        return _forms(self.chip.architecture, self._takes_steps, self._readings)

    def by_formula(self) -> Self:
        """Give the same dtypes and overflow, with each operator's formula for Huawei's steps."""
        return self._with(_takes_steps=False)

    def under(self, *readings: Reading) -> Self:
        """Give the same chip and mode under the other reading of these open facts."""
        own = self.chip.architecture.forms
        matter = (each for each in readings if self._takes_steps and each.applied_to(own) != own)
        return self._with(_readings=tuple(matter))

    def for_op_type(self, op_type: str) -> Self:
        """Drop the readings that cannot touch an operator, which then needs no new compilation."""
        own = (each for each in self._readings if op_type in each.op_types)
        return self.under(*own) if self._readings else self

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        set_fields(changed, **changes)
        return self if changed == self else changed

    def require_dtypes(self, op_type: str, dtypes: Iterable[np.dtype]) -> None:
        """Refuse a float that the chip has no unit for, and that no precision mode replaces."""
        for dtype in () if self.is_reference else dtypes:
            is_narrow = is_float(dtype) and dtype.itemsize < 2
            if is_narrow and dtype not in self.chip.architecture.vector_dtypes:
                raise NoKernel(
                    f"{self.chip.name} has no {dtype}, which {op_type} takes or gives; use "
                    "float16, or the precision `reference`"
                )

    def round(self, x: Array, dtype: np.dtype) -> Array:
        """Round `x` to `dtype`, to nearest even, with this chip's overflow rule."""
        return rounding.round_to(x, dtype, self.saturate)

    def widen(self, x: Array) -> Array:
        """Convert `x` to float32 if it is a narrower float, and otherwise leave it."""
        return rounding.widen(x, self.saturate)

    def step(self, x: Array, dtype: np.dtype) -> Array:
        """Round one step of a formula to `dtype`, as the device does, but keep the wide dtype."""
        return self.widen(self.round(x, dtype))

    def choose_dtype(
        self,
        origin: np.dtype,
        *,
        op_types: tuple[str, ...],
        cube: bool,
        kernels: Collection[np.dtype],
        previous: np.dtype | None,
        keep: bool = False,
    ) -> np.dtype:
        """Choose the dtype in which an operator reads an operand of the model's dtype `origin`.

        `kernels` are the float dtypes that the operator has on this chip, `previous` is the
        dtype of the operator before it, and `keep` says that keep_dtype names it.
        """
        if self.is_reference or origin not in (FLOAT16, BFLOAT16, FLOAT32):
            return origin
        must_keep = self.precision is Precision.MUST_KEEP_ORIGIN_DTYPE
        if keep or must_keep:  # Only then is the AI CPU worth its time.
            on_ai_cpu = self.chip.kernels(op_types[0]).ai_cpu
            kernels = {*kernels, *self.chip.floats_among(() if cube else on_ai_cpu)}
        if keep and not must_keep and origin not in kernels and FLOAT32 in kernels:
            return FLOAT32
        keep |= must_keep
        wanted = origin if keep else self._preferred(origin, op_types, cube, previous)
        if wanted in kernels:
            return wanted
        if wanted != FLOAT32 and set(kernels) == {FLOAT32}:
            return FLOAT32
        fallbacks: list[np.dtype] = [FLOAT32, FLOAT16]
        if wanted == FLOAT32 and self.precision is Precision.ALLOW_FP32_TO_BF16:
            fallbacks = [BFLOAT16]
        refused = keep or (
            wanted == BFLOAT16 and wanted not in self.chip.architecture.vector_dtypes
        )
        for dtype in [] if refused else fallbacks:
            if dtype in kernels:
                return dtype
        raise NoKernel(
            f"{self.chip.name} has no {wanted} kernel for {op_types[0]}; let it run in fp16 "
            "(force_fp16, and not in keep_dtype), or choose another chip, such as Ascend910B1"
        )

    def _preferred(
        self, origin: np.dtype, op_types: tuple[str, ...], cube: bool, previous: np.dtype | None
    ) -> np.dtype:
        if self.precision is Precision.FORCE_FP16:
            return FLOAT16
        if self.precision is Precision.FORCE_FP32 and not cube:
            return FLOAT32
        mixes_bf16 = origin == BFLOAT16 and self.precision is Precision.ALLOW_MIX_PRECISION_FP16
        if origin != FLOAT32 and not mixes_bf16:
            return origin
        if self.precision in _MIXED:
            narrow = _MIXED[self.precision]
            colour = self.mixlist.colour(op_types, cube, self.chip)
            drops = colour == "white" or (colour == "gray" and previous == narrow)
            return narrow if drops else origin
        return FLOAT16 if cube and self.precision is not Precision.ALLOW_FP32_TO_BF16 else origin


@cache
def _forms(
    architecture: Architecture, takes_steps: bool, readings: tuple[Reading, ...]
) -> KernelForms:
    forms = architecture.forms
    for reading in readings:
        forms = reading.applied_to(forms)
    return forms if takes_steps else replace(forms, **vars(NO_STEPS))


REFERENCE = Numerics(precision="reference")
