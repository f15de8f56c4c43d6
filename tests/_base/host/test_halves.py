import numpy as np
import pytest

from npu_emu._base.host.halves import astype

EVERY_HALF = np.random.default_rng(0).permutation(3 << 16).astype(np.uint16).view(np.float16)
VIEWS = {
    "flat": EVERY_HALF,
    "ragged": EVERY_HALF[5:-7],
    "transposed": EVERY_HALF.reshape(48, 64, 64).transpose(2, 0, 1),
    "strided": EVERY_HALF.reshape(768, 256)[::-1, 3:200],
    "broadcast": np.broadcast_to(EVERY_HALF[:300], (200, 300)),
    "swapped": EVERY_HALF.astype(">f2"),
}


@pytest.mark.parametrize("view", VIEWS)
def test_it_widens_to_the_bits_that_numpy_gives(view):
    x = VIEWS[view]
    wide = astype(x, np.dtype(np.float32))
    np.testing.assert_array_equal(wide.view(np.uint32), x.astype(np.float32).view(np.uint32))
