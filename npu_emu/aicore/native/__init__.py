"""Ascend C files, compiled by the host against a stand-in header and run in child processes."""

from npu_emu.aicore.native.kernel import NativeKernel, load

__all__ = ["NativeKernel", "load"]
