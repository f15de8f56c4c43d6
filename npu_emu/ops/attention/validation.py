"""The checks that every attention operator makes of its operands."""

from collections.abc import Iterator
from dataclasses import fields
from functools import reduce

import numpy as np
from jax import Array, ShapeDtypeStruct

from npu_emu._base.jax_internals import is_traced
from npu_emu.errors import blame, require, warn
from npu_emu.layout import Tensor, TensorDesc
from npu_emu.layout.tensor import to_numpy
from npu_emu.ops.attention import advice
from npu_emu.ops.attention.operands import AttentionOperands
from npu_emu.ops.attention.sequences import Fault, faults_in_ends, faults_in_lengths, packed_lengths
from npu_emu.ops.attention.settings import Given
from npu_emu.ops.attention.shapes import Sizes, require_dtype, require_shape
from npu_emu.ops.core.operands import Descs, Tensors, descs_of
from npu_emu.target.numerics.dtypes import FLOAT64

FLOATS, INTEGERS = ("float16", "bfloat16", "float32", "float64"), ("int64", "int32")


class AttentionValidation(AttentionOperands):
    """Refuses operands that the device would, and warns of doubtful ones."""

    # Checks of shapes and dtypes.

    def layouts(self, *inputs: TensorDesc | None) -> Descs:
        descs = self._named(inputs)
        for name in self.data_inputs:
            require(name in descs, f"the input {name} is missing")
        for name in descs.keys() & self.index_inputs:
            require_dtype(name, descs[name], INTEGERS)
        self._check_dtypes(descs)
        self._check(descs, self._sizes(descs))
        return super().layouts(*inputs)

    def _check_dtypes(self, descs: Given) -> None:
        for name in self.data_inputs:
            self._require_like_query(name, descs)

    def _require_like_query(self, name: str, descs: Given) -> None:
        require_dtype(name, descs[name], FLOATS)
        require(
            self._dtype(descs) in (FLOAT64, descs[name].dtype),
            f"{name} must have the dtype of query, {descs['query'].dtype}, not {descs[name].dtype}",
        )

    def _check(self, descs: Given, sizes: Sizes) -> None:
        self._check_lengths(descs, sizes)
        if self.names.bias in descs:
            self._check_bias(descs, sizes)
        if "atten_mask" in descs:
            self._check_mask(descs, sizes)

    def _check_lengths(self, descs: Given, sizes: Sizes) -> None:
        names = self.names.query_lengths, self.names.key_lengths
        for name in names:
            if self.settings.is_packed:
                require(name in descs, f"TND needs {name}, the cumulative ends of its sequences")
                require_shape(name, descs[name], (max(descs[names[0]].size, 1),))
            elif name in descs and descs[name].rank:
                require_shape(name, descs[name], (sizes.batch,), (1,))

    def _check_bias(self, descs: Given, sizes: Sizes) -> None:
        name, count = self.names.bias, self._sequence_count(descs)
        self._require_like_query(name, descs)
        _, heads, queries, keys = sizes.scores
        if self.settings.is_packed:
            queries, keys = (0, 0, *descs[name].origin_shape)[-2:]
        shapes = (count, heads, queries, keys), (count, heads, 1, keys), (1, heads, queries, keys)
        require_shape(name, descs[name], *shapes)

    def _check_mask(self, descs: Given, sizes: Sizes) -> None:
        settings, mask = self.settings, descs["atten_mask"]
        require_dtype("atten_mask", mask, ("bool", "uint8"))
        if shape := settings.compressed_mask:
            where = f"in sparse_mode {settings.sparse_mode}, "
            require_shape("atten_mask", mask, shape, where=where)
        elif settings.is_packed:
            require(
                mask.rank == 2 and mask.size,
                f"in TND, atten_mask must be (max Sq, max Skv), not {mask.origin_shape}",
            )
        else:
            require_shape("atten_mask", mask, *self._mask_shapes(sizes))

    # Checks of values.

    def check_values(self, inputs: Tensors, subject: str = "") -> None:
        """Refuse wrong lengths and warn of a doubtful mask, as far as their values are known.

        A warning names `subject`, and by default the operator.
        """
        self.infer(*descs_of(inputs))
        descs, tensors = self._named(descs_of(inputs)), self._named(inputs)
        known = {
            name: x
            for name, x in tensors.items()
            if not (is_traced(x) or isinstance(x.data, ShapeDtypeStruct))
        }
        indices = descs.keys() & self.index_inputs
        if indices <= known.keys():
            with blame(self.op_type):
                values = {name: to_numpy(known[name]).astype(np.int64) for name in indices}
                for is_wrong, message in self._faults(descs, values):
                    require(not is_wrong, message)
        ignored = (name for name, x in zip(self.row_names(), inputs) if x and name not in descs)
        unread = (f"{name} has no effect in this layout and sparse_mode" for name in ignored)
        skipped = self.skipped_pairs(inputs) if "atten_mask" in known else ()
        for message in *unread, *self._doubts(descs), *skipped:
            warn(f"{subject or self.op_type}: {message}")

    def skipped_pairs(self, inputs: Tensors) -> Iterator[str]:
        """Say if the mask allows pairs that the device may skip, as its tiling decides."""
        mask = self._named(inputs).get("atten_mask")
        if mask and self.settings.sparse_mode == 0 and not self.placement:
            yield from advice.about_mask(self.settings, self.names, to_numpy(mask))

    def bad_index(self, *inputs: Tensor | None) -> Array | None:
        faults = self._faults(self._named(descs_of(inputs)), self._indices(self._named(inputs)))
        return reduce(lambda a, b: b if a is None else a | b, (x for x, _ in faults), None)

    def _faults(self, descs: Given, indices: Given) -> Iterator[Fault]:
        whole, names = self._placement(descs).whole, self.names
        find = faults_in_ends if self.settings.is_packed else faults_in_lengths
        for name, most, axis in (
            (names.query_lengths, whole.query, -2),
            (names.key_lengths, whole.key, -1),
        ):
            if name in indices:
                yield from find(name, indices[name], most)
            for other in self._pair_inputs(descs) if self.settings.is_packed else ():
                room = descs[other].origin_shape[axis]
                if room > 1 or (other, axis) != (names.bias, -2):
                    message = f"{other} covers {room} positions, but {name} has a longer sequence"
                    yield packed_lengths(indices[name]).max() > room, message

    def _doubts(self, descs: Given) -> Iterator[str]:
        settings, names, sizes = self.settings, self.names, self._sizes(descs)
        yield from advice.about_depth(sizes)
        if not self.placement and "atten_mask" not in descs:
            band = (f for f in fields(self) if f.name in (names.before, names.after))
            is_set = any(getattr(self, field.name) != field.default for field in band)
            yield from advice.about_absent_mask(settings, names, sizes, is_set)
