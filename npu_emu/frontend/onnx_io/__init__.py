"""Reads, normalises and cuts ONNX files. It knows nothing of device operators."""
