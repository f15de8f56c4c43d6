"""How a deploy model writes int8: AMCT's nodes, around standard layers that then take integers."""

import numpy as np

TO_BYTES = "AscendQuant", "AscendRequant"
TO_FLOATS = "AscendAntiQuant", "AscendDequant"
PRODUCTS = "Conv", "ConvTranspose", "Gemm", "MatMul"
AVERAGES = "AveragePool", "GlobalAveragePool"


def is_int8_layer(domain: str, op_type: str, data: np.dtype | str | None) -> bool:
    """ONNX gives these nodes no int8 form. The device's adds up in int32, and gives those sums."""
    return not domain and op_type in (*PRODUCTS, *AVERAGES) and data == "int8"
