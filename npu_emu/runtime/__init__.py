"""Loads models, binds their shapes, and runs them."""

from npu_emu.runtime.loading import load
from npu_emu.runtime.model import Model

__all__ = ["Model", "load"]
