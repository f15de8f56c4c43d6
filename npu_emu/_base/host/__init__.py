"""Runs traced JAX functions in NumPy, for work that is done once and is not worth compiling."""

from npu_emu._base.host.flat import FlatProgram, flatten, on_host

__all__ = ["FlatProgram", "flatten", "on_host"]
