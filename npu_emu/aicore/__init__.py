"""Runs your own kernel, in Python or in Ascend C, on an emulated AI Core of the 910B.

A kernel in Python calls what `aicore.language` has.
"""

from npu_emu.aicore import language
from npu_emu.aicore.findings import KernelFinding
from npu_emu.aicore.functions import KernelFunction, function, replace_node
from npu_emu.aicore.launch import cores, run
from npu_emu.aicore.native import NativeKernel, load
from npu_emu.aicore.report import KernelRun

__all__ = [
    "KernelFinding",
    "KernelFunction",
    "KernelRun",
    "NativeKernel",
    "cores",
    "function",
    "language",
    "load",
    "replace_node",
    "run",
]
