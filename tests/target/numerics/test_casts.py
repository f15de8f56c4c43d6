import jax
import jax.numpy as jnp
import numpy as np
import pytest

from npu_emu.target.numerics.casts import round_by_mode, round_ties_away
from npu_emu.target.numerics.dtypes import BFLOAT16, FLOAT16

MODES = ["rint", "round", "floor", "ceil", "trunc", "odd"]


def grid_of(dtype):
    """Every finite value that is not negative, in rising order."""
    values = np.arange(2**15, dtype=np.uint16).view(dtype).astype(np.float32)
    return values[np.isfinite(values)].astype(np.float64)


def by_search(x, grid, mode):
    at = np.searchsorted(grid, np.abs(x), side="right") - 1
    inner, outer = grid[at], grid[at + (grid[at] != np.abs(x))]
    past_middle = np.abs(x) - (inner + outer) / 2
    outwards = {
        "rint": (past_middle > 0) | ((past_middle == 0) & (at % 2 == 1)),
        "round": past_middle >= 0,
        "floor": x < 0,
        "ceil": x > 0,
        "trunc": False,
        "odd": at % 2 == 0,
    }[mode]
    return np.copysign(np.where(outwards, outer, inner), x)


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_each_mode_on_every_value_every_tie_and_their_neighbours(dtype, source):
    grid = grid_of(dtype)
    # XLA flushes the subnormals of float32, which are those of bf16.
    points = np.concatenate([grid[1:-1], (grid[1:] + grid[:-1]) / 2]).astype(source)
    points = points[points > np.finfo(np.float32).tiny]
    x = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    x = np.concatenate([x, -x])
    with jax.enable_x64(True):
        results = jax.jit(lambda x: [round_by_mode(x, dtype, mode) for mode in MODES])(x)
    for mode, result in zip(MODES, results):
        assert result.dtype == dtype
        expected = by_search(x.astype(np.float64), grid, mode)
        np.testing.assert_array_equal(np.asarray(result).astype(np.float64), expected, mode)


def test_overflow_follows_the_direction_unless_it_saturates():
    x = np.float32([1e5, -1e5, np.inf, np.nan, 0])
    floor, saturated = jax.jit(
        lambda x: (round_by_mode(x, FLOAT16, "floor"), round_ties_away(x, FLOAT16, True))
    )(x)
    np.testing.assert_array_equal(floor, [65504, -np.inf, np.inf, np.nan, 0])
    np.testing.assert_array_equal(saturated, [65504, -65504, 65504, 0, 0])


def test_the_gradient_passes_through():
    slope = jax.jit(jax.grad(lambda x: 3 * round_ties_away(x, FLOAT16).astype(jnp.float32)))
    assert slope(np.float32(2049)) == 3
