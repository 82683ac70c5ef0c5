"""Whether an image is sharp enough for a width to be measured."""

import cv2
import numpy as np

from models.imaging.crops import GreyImage

ROW_MM = 0.4
FAR_ROWS = 4


def measure_sharpness(strip: GreyImage, mm_per_row: float) -> float:
    """Return the ratio of the mean brightness change over 0.4 mm to that over 1.6 mm, across the midline.

    It is 0.25 for an image with no detail under about 2 mm, and about 0.4 for a real scan.
    """
    band = strip[len(strip) // 4 : -len(strip) // 4].astype(np.float32)
    size = band.shape[1], max(round(len(band) * mm_per_row / ROW_MM), 2 * FAR_ROWS)
    band = cv2.resize(band, size, interpolation=cv2.INTER_AREA if mm_per_row < ROW_MM else cv2.INTER_LINEAR)
    near_difference, far_difference = (
        float(cv2.absdiff(band[rows:], band[:-rows]).mean()) for rows in (1, FAR_ROWS)
    )
    return near_difference / far_difference if far_difference else 0.0
