"""DFT and STFT."""

from npu_emu.compiler.graph import Value
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.parsers.tensor.movement import reshaped
from npu_emu.frontend.registry import parser
from npu_emu.ops.extras.spectral import DFT, STFT


@parser("DFT")
def dft(
    node: Emitter,
    x: Value,
    dft_length: int | None = None,
    axis: int | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
) -> Value:
    default_axis = 1 if node.opset < 20 else -2
    return node.emit(DFT(default_axis if axis is None else axis, dft_length, inverse, onesided), x)


@parser("STFT")
def stft(
    node: Emitter,
    signal: Value,
    frame_step: int,
    window: Value | None = None,
    frame_length: int | None = None,
    *,
    onesided: bool = True,
) -> Value:
    """Exporters also leave out the last axis of a real signal."""
    signal = reshaped(node, signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    length = frame_length or (window.shape[0] if window else signal.shape[1])
    return node.emit(STFT(length, frame_step, onesided), signal, window)
