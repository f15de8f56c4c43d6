"""From ONNX to device ops. These are the names that a parser is written with."""

import npu_emu.frontend.parsers  # noqa: F401  (fills the table)
from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser

__all__ = ["Emitter", "Value", "parser"]
