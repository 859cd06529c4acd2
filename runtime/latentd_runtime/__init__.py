"""Model folders, and running them on ONNX Runtime."""
