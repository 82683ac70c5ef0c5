"""The midline of the brain, from its echo: the straight bright line near the skull's long axis."""

import cv2
import numpy as np

from models.imaging import crops
from models.imaging.geometry import Points, RotatedBox

SEARCH_CROP_SIZE = (96, 128)
# In head lengths: the searched region, and the thickness of the returned band.
SEARCH_LENGTH, SEARCH_WIDTH, BAND_THICKNESS = 0.8, 0.36, 0.012
# The minimum z-score of the strongest line among all candidate lines.
MIN_LINE_Z_SCORE = 2.5


def find_midline(grey: crops.GreyImage, head: RotatedBox) -> Points | None:
    """Return a thin band along the midline echo, or None if no line reaches `MIN_LINE_Z_SCORE`."""
    strip = crops.build_strip_crop(head, SEARCH_LENGTH, SEARCH_CROP_SIZE)
    row_scale = SEARCH_WIDTH / SEARCH_CROP_SIZE[1] * SEARCH_CROP_SIZE[0] / SEARCH_LENGTH
    crop = crops.AffineCrop(strip.centre, strip.axes * (1, row_scale), SEARCH_CROP_SIZE)
    echo = np.sqrt(crop.crop_image(grey).astype(np.float32))
    ridges = cv2.GaussianBlur(echo, (1, 0), 0, sigmaY=1.5) - cv2.GaussianBlur(echo, (1, 0), 0, sigmaY=5)

    # Saturation makes a long faint line outscore a short bright one, such as a wall of the cavum.
    ridges = np.tanh(ridges / (1.5 * ridges.std() + 1e-3))

    columns, rows = SEARCH_CROP_SIZE
    positions = np.linspace(-1, 1, columns)
    centre_rows, slopes = np.meshgrid(np.arange(-20, 21) + rows // 2, np.arange(-40, 41))
    line_rows = (centre_rows[..., None] + slopes[..., None] * positions).round().astype(int)
    strengths = ridges[line_rows, np.arange(columns)].mean(-1)
    best_index = np.unravel_index(strengths.argmax(), strengths.shape)
    if strengths[best_index] <= strengths.mean() + MIN_LINE_Z_SCORE * strengths.std() + 1e-3:
        return None
    left_row, right_row = (
        centre_rows[best_index] - slopes[best_index],
        centre_rows[best_index] + slopes[best_index],
    )
    half_thickness = BAND_THICKNESS / SEARCH_WIDTH * rows / 2
    return crop.to_image_points(
        np.array(
            [
                [0, left_row - half_thickness],
                [columns - 1, right_row - half_thickness],
                [columns - 1, right_row + half_thickness],
                [0, left_row + half_thickness],
            ]
        )
    )
