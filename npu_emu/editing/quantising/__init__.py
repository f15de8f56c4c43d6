"""Makes a deploy model as AMCT does: by calibration, from a record file, or from a QDQ model."""

from npu_emu.editing.quantising.job import quantise

__all__ = ["quantise"]
