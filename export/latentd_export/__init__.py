"""Torch modules to checked ONNX graphs, and ONNX graphs to int8."""
