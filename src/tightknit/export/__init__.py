"""Exporting a model to ONNX and to C."""
