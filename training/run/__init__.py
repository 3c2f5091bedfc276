"""A run from start to end: the driver, the trainer and its components, and the run directory."""
