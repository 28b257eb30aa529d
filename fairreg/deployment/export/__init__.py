"""A fitted model as one ONNX file: NumPy code is traced here, and networks by torch."""
