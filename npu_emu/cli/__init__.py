"""The `npu-emu` command. Its modules import JAX only inside functions, so --help is quick."""

from npu_emu.cli.app import main

__all__ = ["main"]
