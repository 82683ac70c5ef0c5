"""Source frames for a browser."""

from pathlib import Path

import cv2

from dicom_io.instance import open_instance


def render_frame(path: Path, frame: int = 1) -> bytes:
    """Return the frame as a PNG at its original size. Raises `UnreadableError`."""
    pixels = open_instance(path).get_frame(frame)
    if pixels.ndim == 3:
        is_grey = (pixels[..., :2] == pixels[..., 1:]).all()
        pixels = pixels[..., 0] if is_grey else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".png", pixels)[1].tobytes()
