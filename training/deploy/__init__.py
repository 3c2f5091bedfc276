"""Uses of a trained policy outside a run: Python calls, evaluation, ONNX export and video."""
