"""Writes new ONNX files: equal ones that ATC converts, and INT8 deploy models."""
