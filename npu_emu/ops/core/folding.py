"""An operator on constants, by its own kernel but with no compilation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_emu._base.host import on_host
from npu_emu.errors import require
from npu_emu.layout.tensor import as_tensor
from npu_emu.ops.core.op import Op
from npu_emu.ops.core.operands import used_outputs


def fold(op: Op, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """Compute origin arrays in the operands' own dtypes, even inside a caller's jit."""
    bad_index, results = on_host(_checked, op, arrays)
    require(not bad_index, "an index is out of range")
    return [result.desc.blocking.unpack(result.data) for result in results]


def _checked(op: Op, *arrays: Any) -> Any:
    bad_index = op.bad_index(*(None if x is None else as_tensor(x) for x in arrays))
    return bad_index, used_outputs(op(*arrays))
