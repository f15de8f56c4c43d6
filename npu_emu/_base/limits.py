"""The sizes past which input is refused. docs/limits.md explains them."""

import psutil

from npu_emu.errors import require

SUBGRAPH_DEPTH = 24
NODES = 1_000_000
LOOP_TRIPS = 10_000_000
UNROLLED_TRIPS = 10_000
KERNEL_INSTRUCTIONS = 1_000_000
KERNEL_BLOCKS = 65_535
KERNEL_SILENT_SECONDS = 5
GENERATED_TOKENS = 10_000


def check_fits_memory(what: object, nbytes: int) -> None:
    """Refuse a tensor before it is allocated. Computing one takes at least a second copy."""
    if nbytes < 1 << 28:
        return
    allowed = psutil.virtual_memory().total // 2
    require(
        nbytes <= allowed,
        f"{what} needs {nbytes / 2**30:,.1f} GiB, and one tensor may take half of this "
        f"machine's memory, {allowed / 2**30:,.1f} GiB",
    )
