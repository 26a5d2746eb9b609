"""A model in forms for others to read: an ONNX graph, and an HTML report."""
