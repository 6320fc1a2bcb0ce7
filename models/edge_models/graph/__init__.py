"""Graphs of ONNX operators: building, differentiating and writing them. Nothing here knows torch."""
