"""Sorting, in records of 8 bytes: a score in the first four, and a uint32 index in the rest."""

from collections.abc import Sequence

import numpy as np

from npu_emu.aicore.core import Contents, current
from npu_emu.aicore.lanes import require_dtypes, start
from npu_emu.aicore.patterns import strided
from npu_emu.aicore.tensors import KernelTensor
from npu_emu.aicore.vector import FLOATS

GROUP = 32
_RECORD, _RATE = 8, 2


def sort32(dst: KernelTensor, scores: KernelTensor, indices: KernelTensor, repeats: int) -> None:
    """Sort each group of 32 scores, the largest first, into records."""
    _sort("Sort32", dst, scores, indices, repeats, GROUP)


def sort(dst: KernelTensor, scores: KernelTensor, indices: KernelTensor, repeats: int) -> None:
    """The same for all `repeats` groups together."""
    _sort("Sort", dst, scores, indices, repeats, GROUP * repeats)


def mrg_sort(
    dst: KernelTensor,
    lists: Sequence[KernelTensor],
    lengths: Sequence[int],
    stops_when_one_ends: bool = False,
    repeats: int = 1,
) -> list[int]:
    """Merge two to four sorted lists of records, and give how many each has contributed."""
    taken = [0] * 4
    if not (core := current()).has("MrgSort", on="vector"):
        return taken
    require_dtypes(core, "MrgSort", FLOATS, dst, *lists)
    lengths = lengths[: len(lists)]
    total, owners = sum(lengths), np.repeat(np.arange(len(lists)), lengths)
    start(core, "MrgSort", repeats * total / _RATE, dst, *lists)
    for shift in range(
        0,
        repeats * total * _RECORD // dst.dtype.itemsize,
        max(total, 1) * _RECORD // dst.dtype.itemsize,
    ):
        given = [
            core.read(x[shift].reinterpret_cast("uint64"), strided(length * _RECORD), _RECORD)
            for x, length in zip(lists, lengths)
            if length
        ]
        records = np.concatenate([each.values for each in given])
        order = _order(records.view(dst.dtype)[:: _RECORD // dst.dtype.itemsize])
        if stops_when_one_ends:
            ends = (np.flatnonzero(owners[order] == at)[-1] for at in set(owners.tolist()))
            order = order[: min(ends) + 1]
        is_doubtful = any(each.unwritten is not None for each in given)
        merged = Contents(records[order], np.ones(1, bool) if is_doubtful else None)
        core.write(dst[shift], strided(order.size * _RECORD), merged)
        taken = np.bincount(owners[order], minlength=4).tolist()
    return taken


def extract(
    scores: KernelTensor, indices: KernelTensor, records: KernelTensor, repeats: int
) -> None:
    """Take `repeats` groups of 32 records apart."""
    if (core := current()).has("Extract", on="vector") and (count := GROUP * repeats):
        require_dtypes(core, "Extract", FLOATS, scores, records)
        start(core, "Extract", 2 * repeats, scores, indices, records)
        size, words = scores.dtype.itemsize, records.reinterpret_cast("uint32")
        values = core.read(records, strided(size, (count, _RECORD)))
        places = core.read(words[1], strided(4, (count, _RECORD)), 4)
        core.write(scores, strided(count * size), values)
        core.write(indices, strided(count * 4), places)


def _sort(
    name: str,
    dst: KernelTensor,
    scores: KernelTensor,
    indices: KernelTensor,
    repeats: int,
    group: int,
) -> None:
    if not (core := current()).has(name, on="vector") or not (count := GROUP * repeats):
        return
    require_dtypes(core, name, FLOATS, dst, scores)
    start(core, name, count / _RATE * (group // GROUP).bit_length(), dst, scores, indices)
    keys = core.read(scores, strided(count * scores.dtype.itemsize))
    places = core.read(indices.reinterpret_cast("uint32"), strided(count * 4))
    order = (_order(keys.values.reshape(-1, group)) + np.arange(0, count, group)[:, None]).ravel()
    words = np.column_stack([keys.values.view(f"u{scores.dtype.itemsize}"), places.values])
    unwritten = np.zeros((count, 2), bool)
    if places.unwritten is not None:
        unwritten[:, 1] = places.unwritten[order] != 0
    if keys.unwritten is not None:  # Such a score may land anywhere in its group.
        unwritten |= np.repeat(keys.unwritten.reshape(-1, group).any(1), group)[:, None]
    core.write(dst, strided(count * _RECORD), Contents(words.astype(np.uint32)[order], unwritten))


def _order(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores.astype(np.float32), kind="stable")
