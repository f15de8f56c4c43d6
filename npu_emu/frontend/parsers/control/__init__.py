"""Nodes that hold subgraphs, and the sequences and optionals that pass through them."""

from npu_emu.frontend.parsers.control import branch, loop, scan, sequences  # noqa: F401
