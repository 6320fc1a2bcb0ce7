"""Torch models and their compiler to ONNX training graphs."""
