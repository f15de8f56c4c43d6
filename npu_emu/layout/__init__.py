"""Device layouts: formats, tensors that carry theirs, and the way in and out."""

from npu_emu.layout.desc import TensorDesc
from npu_emu.layout.formats import Format, decode_format, encode_format
from npu_emu.layout.tensor import Tensor, pack, unpack

__all__ = ["Format", "Tensor", "TensorDesc", "decode_format", "encode_format", "pack", "unpack"]
