"""Data sets, the simulator, training and evaluation."""
