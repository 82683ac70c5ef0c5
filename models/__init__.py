"""Calibrated pixels in, findings out."""
