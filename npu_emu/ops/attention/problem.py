"""One attention in the form that the blockwise core takes, whichever operator states it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax import Array

from npu_emu.ops.attention.placement import Placement
from npu_emu.ops.attention.rounding import Rounding
from npu_emu.ops.attention.sequences import Sequences

LARGEST = float(np.finfo(np.float32).max)


class Scoring(NamedTuple):
    """How a product of a query and a key becomes a score.

    Attributes:
        fill: the score of a pair that the mask forbids.
        scales_bias: whether the bias is added before the scale is applied.
        takes_root: whether slopes multiply the square root of the distance.
        is_narrow: whether scores and their exponentials are rounded to the operands' dtype.
    """

    scale: float
    fill: float = -LARGEST
    scales_bias: bool = False
    takes_root: bool = False
    is_narrow: bool = False


class Dropout(NamedTuple):
    """`bits` are flat bytes with one bit for each score, the lowest first, and 1 to keep it."""

    bits: Array
    keep_prob: float


@dataclass(frozen=True)
class AttentionProblem:
    """The floats are all in the dtype that accumulates.

    Attributes:
        query, key, value: (B, N, Sq, D), (B, Nkv, Skv, D) and (B, Nkv, Skv, Dv).
        zeroes_rows: whether a row that the mask forbids wholly gives 0.
        mask, bias: (sequence, head, query, key), where any axis may have length 1.
        slopes: (sequence, head, 1, 1), likewise.
        prefix: for each sequence, how many of its first keys the band cannot forbid.
        is_invalid: whether traced lengths or indices turn out to be wrong.
    """

    query: Array
    key: Array
    value: Array
    sequences: Sequences
    placement: Placement
    scoring: Scoring
    rounding: Rounding
    zeroes_rows: Array | bool = False
    mask: Array | None = None
    bias: Array | None = None
    slopes: Array | None = None
    prefix: Array | None = None
    dropout: Dropout | None = None
    is_invalid: Array | bool = False
