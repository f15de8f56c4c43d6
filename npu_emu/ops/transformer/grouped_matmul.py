"""Many matrix products in one operator, as the experts of a mixture need."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from npu_emu._base.arguments import require_choice
from npu_emu.errors import blame, require
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.calling import grouped
from npu_emu.ops.core.mixins import WithLists
from npu_emu.ops.core.op import Backward
from npu_emu.ops.core.operands import Descs, Signature, descs_of
from npu_emu.ops.transformer.activations import fast_gelu, tanh_gelu
from npu_emu.ops.transformer.base import descs_given, working_dtype
from npu_emu.ops.transformer.derivatives import with_backward
from npu_emu.ops.transformer.groups import (
    group_of_rows,
    known_ends,
    multiply_depths,
    multiply_rows,
    valid_ends,
)
from npu_emu.ops.transformer.operands import (
    FLOATS,
    like,
    normalise_flags,
    require_dtype,
    require_floats,
    require_rank,
    require_shape,
)
from npu_emu.ops.transformer.products import (
    INT4,
    INT8,
    INT32,
    PACKED,
    ScaledProduct,
    bias_dtype,
    check_rescaling,
    dequantised_weight,
    matrix_shape,
    multiply,
    rescaled,
)
from npu_emu.slicing import AxisType, Cut
from npu_emu.target.numerics import Numerics
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, is_float
from npu_emu.target.numerics.rounding import to_hf32

_LISTS, _ROWS, _DEPTHS = -1, 0, 2
_LIST_COUNT = 7
_ACTIVATIONS = {0: lambda y: y, 1: jax.nn.relu, 2: tanh_gelu, 4: fast_gelu, 5: jax.nn.silu}


class _Operands(NamedTuple):
    """The inputs by name, as TensorDescs or as arrays. All but the last two may be lists."""

    x: Any = None
    weight: Any = None
    bias: Any = None
    scale: Any = None
    offset: Any = None
    antiquant_scale: Any = None
    antiquant_offset: Any = None
    group_list: Any = None
    per_token_scale: Any = None

    def of_group(self, group: int) -> Self:
        """Replace each list by one group's member of it."""
        return type(self)(*(x and x[group] for x in self[:_LIST_COUNT]), *self[_LIST_COUNT:])


@dataclass(frozen=True)
class GroupedMatmul(ScaledProduct, WithLists):
    """Multiply the matrices of each group, with its own bias and scales, and then apply `act_type`.

        group_type   x                          weight                        y
        -1           a list of (M, K)           a list of (K, N)              (M, N) for each
        0            (M, K), its rows grouped   (E, K, N), or a list of E     (M, N)
        2            (M, K), K grouped          (K, N), K grouped             (E, M, N)

    group_list holds cumulative ends, or sizes if `group_list_type` is 1. A group may be empty, and
    rows past the last one give 0. `split_item` 0 and 1 give a tensor for each group, and 2 and 3
    join them. bias, scale, offset and the antiquant operands come like the weight, with (N) for
    each group; the antiquant ones may also be (G, N), for G equal runs of K.

    An int8 x follows QuantBatchMatmulV3. It gives int32 with no scale, int8 with a packed scale or
    an offset, bf16 with a bf16 scale, and otherwise fp16. A float x with an integer weight follows
    WeightQuantBatchMatmulV2. `act_type` is 1 for ReLU, 2 for tanh GELU, 4 for FastGelu, 5 for SiLU.

    Attributes:
        list_lengths: the number of tensors in each input that is a list. A call fills it.
        row_ends: where each group's rows end. A call fills it if it shapes the results.
    """

    split_item: int = 0
    group_type: int = _LISTS
    group_list_type: int = 0
    act_type: int = 0
    transpose_x: bool = False
    transpose_weight: bool = False
    list_lengths: Sequence[int] = field(default=(), repr=False, kw_only=True)
    row_ends: Sequence[int] = field(default=(), repr=False, kw_only=True)

    input_names = _Operands._fields
    list_inputs = tuple(range(_LIST_COUNT))

    def validate(self) -> None:
        require_choice("split_item", self.split_item, range(4))
        require_choice("group_type", self.group_type, (_LISTS, _ROWS, _DEPTHS))
        require_choice("group_list_type", self.group_list_type, (0, 1))
        require_choice("act_type", self.act_type, _ACTIVATIONS)
        normalise_flags(self, "transpose_x", "transpose_weight")

    @property
    def _joins(self) -> bool:
        return self.split_item >= 2

    def _named(self, row: Sequence[Any]) -> _Operands:
        return _Operands(*grouped(row, self.list_lengths, self.list_inputs))

    def roles(self, count: int) -> list[str]:
        lengths = self.list_lengths or [1] * count
        return [name for name, n in zip(self.input_names, lengths) for _ in range(n)][:count]

    def with_operands(self, /, *inputs: Any, **named: Any) -> tuple[Self, Sequence[Any]]:
        op, row = super().with_operands(*inputs, **named)
        if self.group_type == _LISTS:
            return op, row
        descs, sizes = descs_given(row), self.group_list_type == 1
        replace(op, split_item=3).infer(*descs)
        rows, depth = matrix_shape(op._named(descs).x[0], self.transpose_x)
        length = rows if self.group_type == _ROWS else depth
        with blame(self.op_type):
            ends = known_ends("group_list", op._named(row).group_list, length, sizes=sizes)
        shapes_results = ends and self.group_type == _ROWS and not self._joins
        return replace(op, row_ends=tuple(ends)) if ends and shapes_results else op, row

    def layouts(self, *inputs: TensorDesc | None) -> Descs:
        require(
            len(self.roles(len(inputs))) == len(inputs),
            f"it takes {', '.join(self.input_names)}, not {len(inputs)} inputs",
        )
        given = self._named(inputs)
        for name in "x", "weight":
            require(getattr(given, name), f"it lacks the input {name!r}")
        if self.group_type == _LISTS:
            self._check_lists(given)
        else:
            self._check_grouped(given)
        return tuple(desc and desc.plain() for desc in inputs)

    def _check_lists(self, given: _Operands) -> None:
        require(not given.group_list, "group_list needs a group_type of 0 or 2")
        count = len(given.x)
        for name, members in zip(given._fields[:_LIST_COUNT], given):
            _require_count(name, members, [count])
        shapes = [self._check_group(given.of_group(group)) for group in range(count)]
        require_shape([(sum(rows for rows, _ in shapes),)], per_token_scale=given.per_token_scale)
        require(
            not self._joins or len({columns for _, columns in shapes}) == 1,
            f"split_item {self.split_item} joins the results, so each weight must have the same N",
        )

    def _check_grouped(self, given: _Operands) -> None:
        require(given.group_list, f"group_type {self.group_type} needs the input 'group_list'")
        require_dtype([np.int64, np.int32], group_list=given.group_list)
        count = given.group_list.size
        require(given.group_list.rank == 1 and count, "group_list must be a vector, and not empty")
        _require_count("x", given.x, [1])
        if self.group_type == _DEPTHS:
            _require_count("weight", given.weight, [1])
            require_floats(x=given.x[0], weight=given.weight[0])
            for name, members in zip(given._fields[2:_LIST_COUNT], given[2:]):
                require(not members, f"group_type 2 takes no {name}")
            group = given.of_group(0)
        else:
            require(
                self._joins or self.row_ends,
                "the shapes of a tensor for each group depend on the values of group_list, which "
                "are not known here; set split_item to 2 or 3",
            )
            stacks = zip(given._fields[1:_LIST_COUNT], given[1:])
            members = {name: _member(name, stack, count) for name, stack in stacks if stack}
            group = given._replace(x=given.x[0], **members)
        rows, _ = self._check_group(group)
        require_shape([(rows,)], per_token_scale=given.per_token_scale)

    def _check_group(self, group: _Operands) -> tuple[int, int]:
        """Check the operands of one product, and give its M and N."""
        x, weight, bias, scale, offset, antiquant_scale, antiquant_offset, _, by_token = group
        require_dtype([*FLOATS, INT8], x=x)
        require_rank(range(2, 3), x=x, weight=weight)
        rows, depth = matrix_shape(x, self.transpose_x)
        given_depth, columns = matrix_shape(weight, self.transpose_weight)
        require(depth == given_depth, f"x has a K of {depth}, but weight of {given_depth}")
        if x.dtype == INT8:
            dtype = _integer_result(scale, offset)
            require_dtype([INT8], weight=weight)
            require(not antiquant_scale, "antiquant_scale is for a float x")
            require(is_float(dtype) or not self.act_type, f"act_type is not for {dtype} results")
            check_rescaling(dtype, scale, offset, bias, per_token_scale=by_token)
        else:
            for name, desc in {
                "scale": scale,
                "offset": offset,
                "per_token_scale": by_token,
            }.items():
                require(not desc, f"{name} is for an int8 x")
            require_dtype([INT8, INT4] if antiquant_scale else like(x.dtype), weight=weight)
            require_floats(x=x, antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
            require_dtype(like(bias_dtype(x.dtype)), bias=bias)
        require_shape([(columns,)], bias=bias)
        require_shape([(columns,), (1,)], scale=scale, offset=offset)
        require(antiquant_scale or not antiquant_offset, "antiquant_offset needs antiquant_scale")
        if antiquant_scale:
            runs = antiquant_scale.origin_shape[0] if antiquant_scale.rank == 2 else 1
            require(runs and depth % runs == 0, f"the rows of antiquant_scale must divide {depth}")
            require_shape([(1,), (columns,), (runs, columns)], antiquant_scale=antiquant_scale)
            require_shape([antiquant_scale.origin_shape], antiquant_offset=antiquant_offset)
        return rows, columns

    def lacking(self, signature: Signature) -> str | None:
        weight = self._named(signature.inputs).weight[0]
        wishes = {
            f"group_type {self.group_type}": self.group_type != _ROWS,
            f"act_type {self.act_type}": self.act_type,
            f"{weight.dtype} weight": not is_float(weight.dtype),
        }
        return next((wish for wish, is_made in wishes.items() if is_made), None)

    def result_dtype(self, *inputs: TensorDesc | None) -> np.dtype:
        first, dtype = self._named(inputs).of_group(0), working_dtype(*inputs)
        if first.x.dtype != INT8:
            return dtype
        result = _integer_result(first.scale, first.offset)
        return FLOAT64 if is_float(result) and dtype == FLOAT64 else result

    def kernel(self, *inputs: Tensor | None, numerics: Numerics) -> list[Tensor]:
        given = self._named(self.arrays(inputs, numerics))
        dtype = self.result_dtype(*descs_of(inputs))
        run = {_LISTS: self._on_lists, _ROWS: self._on_rows, _DEPTHS: self._on_depths}
        return list(map(as_tensor, run[self.group_type](given, dtype, numerics)))

    def _on_lists(self, given: _Operands, dtype: np.dtype, numerics: Numerics) -> list[Array]:
        results, start = [], 0
        for group in map(given.of_group, range(len(given.x))):
            sums = multiply(*self._factors(group, dtype, numerics))
            if given.per_token_scale is not None:
                by_token = given.per_token_scale[start : start + len(sums)]
                group, start = group._replace(per_token_scale=by_token), start + len(sums)
            results.append(self._finish(sums, group, dtype))
        return [jnp.concatenate(results)] if self._joins else results

    def _on_rows(self, given: _Operands, dtype: np.dtype, numerics: Numerics) -> list[Array]:
        count = len(given.group_list)
        stacks = {
            name: jnp.stack(members) if _is_list(name, members, count) else members[0]
            for name, members in zip(given._fields[1:_LIST_COUNT], given[1:])
            if members
        }
        given = given._replace(x=given.x[0], **stacks)
        x, weights = self._factors(given, dtype, numerics)
        ends = self._ends(given.group_list, len(x))
        if is_float(x.dtype):
            sums = with_backward(multiply_rows, _pull_back_rows, x, weights, ends)
        else:
            sums = multiply_rows(x, weights, ends)
        groups = group_of_rows(ends, len(x))
        by_row = {
            name: stacks[name].at[groups].get(mode="clip")
            for name in ("bias", "scale", "offset")
            if name in stacks
        }
        y = self._finish(sums, given._replace(**by_row), dtype)
        y = jnp.where(groups[:, None] < count, y, 0)
        return (
            [y] if self._joins else [y[start:end] for start, end in pairwise([0, *self.row_ends])]
        )

    def _on_depths(self, given: _Operands, dtype: np.dtype, numerics: Numerics) -> list[Array]:
        group = given.of_group(0)
        x, weight = self._factors(group, dtype, numerics)
        sums = multiply_depths(x, weight, self._ends(given.group_list, len(weight)))
        y = self._finish(sums, group, dtype)
        return [y] if self._joins else list(y)

    def _ends(self, group_list: Array, length: int) -> Array:
        return valid_ends(jnp.cumsum(group_list) if self.group_list_type else group_list, length)

    def _factors(self, given: _Operands, dtype: np.dtype, numerics: Numerics) -> list[Array]:
        """x and the weight, or the stack of weights, as the cube multiplies them."""
        x = given.x.mT if self.transpose_x else given.x
        weight = given.weight.mT if self.transpose_weight else given.weight
        if (scale := given.antiquant_scale) is not None:
            shape = (*weight.shape[:-2], -1, scale.shape[-1])
            scale, offset = scale.reshape(shape), given.antiquant_offset
            offset = None if offset is None else offset.reshape(shape)
            run = weight.shape[-2] // scale.shape[-2]
            weight = dequantised_weight(weight, scale, offset, run, dtype, numerics)
        in_hf32 = numerics.hf32_matmul and dtype == FLOAT32
        return [to_hf32(factor) if in_hf32 else factor for factor in (x, weight)]

    def _finish(self, sums: Array, given: _Operands, dtype: np.dtype) -> Array:
        if not is_float(sums.dtype):
            sums = rescaled(
                sums, given.scale, given.offset, given.bias, given.per_token_scale, dtype
            )
        elif given.bias is not None:
            sums = sums + lax.broadcast_to_rank(given.bias, sums.ndim)
        return _ACTIVATIONS[self.act_type](sums)

    def backward(self, *inputs: TensorDesc | None) -> list[Backward]:
        """For floats in one tensor each, grouped by rows. "" stands for an absent operand."""
        is_plain = not (self.act_type or self.transpose_x or self.list_lengths)
        weight = self._named(inputs).weight[0]
        is_stack = weight.rank == 3 and is_float(weight.dtype)
        if not (is_plain and is_stack and self.group_type == _ROWS and self._joins):
            return []
        group_list = *[""] * 5, "x7"
        for_x = replace(self, transpose_weight=not self.transpose_weight)
        for_weight = replace(self, group_type=_DEPTHS, transpose_x=True, transpose_weight=False)
        factors = ("dy0", "x0") if self.transpose_weight else ("x0", "dy0")
        return [
            Backward(for_x, ("dy0", "x1", *group_list), (0,)),
            Backward(for_weight, (*factors, *group_list), (1,)),
        ]

    def cuts(self, *inputs: TensorDesc | None) -> list[Cut]:
        """An axis that group_list divides is not cut, since a tile would not know its groups."""
        outputs, roles = self.infer(*inputs).outputs, self.roles(len(inputs))
        widths, cuts = {y.origin_shape[-1] for y in outputs}, []
        if self.group_type == _DEPTHS:
            rows = {at: (y.rank - 2,) for at, y in enumerate(outputs)}
            cuts.append(Cut(AxisType.ELEMENTWISE, {0: (int(self.transpose_x),)}, rows))
        if len(widths) == 1:
            reads = {
                at: (desc.rank - 1 - (role == "weight" and self.transpose_weight),)
                for at, (role, desc) in enumerate(zip(roles, inputs))
                if desc and role in _Operands._fields[1:_LIST_COUNT]
                if role == "weight" or desc.origin_shape[-1] in widths
            }
            columns = {at: (y.rank - 1,) for at, y in enumerate(outputs)}
            cuts.append(Cut(AxisType.ELEMENTWISE, reads, columns))
        return cuts


def _require_count(name: str, members: Sequence[TensorDesc] | None, counts: Sequence[int]) -> None:
    if members:
        wanted = " or ".join(map(str, dict.fromkeys(counts)))
        require(len(members) in counts, f"{name} must hold {wanted} tensors, not {len(members)}")
        require(len({d.dtype for d in members}) == 1, f"the tensors of {name} must have one dtype")


def _is_list(name: str, members: Sequence[Any], count: int) -> bool:
    """Whether an operand has a tensor for each of `count` groups, and not one stack of them."""
    least_rank = 2 if name == "weight" else 1
    return len(members) > 1 or (count == 1 and len(members[0].shape) == least_rank)


def _member(name: str, members: Sequence[TensorDesc], count: int) -> TensorDesc:
    """What each of `count` groups has of a list or a stack."""
    _require_count(name, members, [1, count])
    first = members[0].plain()
    if _is_list(name, [desc.plain() for desc in members], count):
        shapes = {desc.origin_shape for desc in members}
        require(len(shapes) == 1, f"the tensors of {name} must have one shape")
        return first
    require(
        first.origin_shape[:1] == (count,),
        f"{name} must have a first axis of {count}, like group_list, not {first.origin_shape}",
    )
    return TensorDesc(first.origin_shape[1:], first.dtype)


def _integer_result(scale: TensorDesc | None, offset: TensorDesc | None) -> np.dtype:
    """The dtype of the result for an int8 x."""
    if scale is None:
        return INT32
    if offset or scale.dtype in PACKED:
        return INT8
    return BFLOAT16 if scale.dtype == BFLOAT16 else FLOAT16


def _pull_back_rows(dy: Array, _: Array, x: Array, weights: Array, ends: Array) -> list[Array]:
    """The operator's own products: by rows with the weights transposed, and by K with x."""
    return [multiply_rows(dy, weights.mT, ends), multiply_depths(x.T, dy, ends)]
