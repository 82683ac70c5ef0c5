"""Decoding of Pixel Data into displayable frames."""
