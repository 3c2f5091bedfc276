"""The checkpoint file format, and the saving and loading of a model's state."""
