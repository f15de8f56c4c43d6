"""Tensors in files: NumPy and ONNX files, raw device data, and device dumps."""
