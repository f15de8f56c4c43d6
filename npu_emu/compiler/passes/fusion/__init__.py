"""ATC's fusions, each a named pattern. `target/atc/fusions.py` lists their names and standing."""

from npu_emu.compiler.passes.fusion.casts import keep_around_index_casts, skip_rounding_before_casts
from npu_emu.compiler.passes.fusion.graph_passes import fuse
from npu_emu.compiler.passes.fusion.kernels import group_kernels

__all__ = ["fuse", "group_kernels", "keep_around_index_casts", "skip_rounding_before_casts"]
