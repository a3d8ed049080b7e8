"""Writing a model to ONNX, and running that without PyTorch."""
