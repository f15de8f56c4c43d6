"""Dump files, written byte by byte from the format's description."""

import numpy as np

DTYPES = {"float32": 1, "float16": 2, "int32": 7, "bfloat16": 27}
FORMATS = {"NCHW": 0, "NHWC": 1, "ND": 2, "NC1HWC0": 3, "FRACTAL_Z": 4, "FRACTAL_NZ": 29}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def shape(dims):
    return field(1, b"".join(map(varint, dims)))


def tensor(data, format="ND", origin_shape=None, original=None, groups=0):
    return np.asarray(data), format, origin_shape, original, groups


def write_dump(path, op_name, outputs, inputs=()):
    """Each payload is followed by 32 bytes of junk, as a device's may be."""
    header, payloads = field(1, "2.0") + field(2, 1700000000) + field(6, op_name), b""
    for is_output, (data, format, origin, original, groups) in [
        *((0, x) for x in inputs),
        *((1, x) for x in outputs),
    ]:
        entry = field(1, DTYPES[data.dtype.name]) + field(2, FORMATS[format])
        entry += field(3, shape(data.shape)) + field(5 + is_output, data.nbytes + 32)
        entry += field(6 + is_output, shape(origin)) if origin else b""
        entry += field(7 + is_output, groups) + field(15, "a later field")
        entry += field(4, field(1, original)) if original else b""
        header += field(4 - is_output, entry)
        payloads += data.tobytes() + b"\xff" * 32
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(header).to_bytes(8, "little") + header + payloads)
    return path


def nc1hwc0(x, junk=7):
    n, c, h, w = x.shape
    padded = np.pad(x, [(0, 0), (0, -c % 16), (0, 0), (0, 0)], constant_values=junk)
    return padded.reshape(n, -1, 16, h, w).transpose(0, 1, 3, 4, 2).copy()
