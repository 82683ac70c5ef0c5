import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.measure import points_in_poly

from dicom_io.results.raster import fill_polygon

# The offset avoids pixel centres, where either result would be valid.
COORDINATES = st.integers(-100, 400).map(lambda tenths: tenths / 10 + 0.0317)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(COORDINATES, COORDINATES.map(lambda y: y + 0.01234)), min_size=3, max_size=9))
def test_a_mask_contains_the_pixels_whose_centres_scikit_image_finds_inside(points):
    mask = np.zeros((24, 30), np.uint8)
    fill_polygon(mask, points)
    centres = np.indices(mask.shape)[::-1].reshape(2, -1).T
    assert np.array_equal(mask.ravel(), points_in_poly(centres, points))


def test_a_rim_stays_closed_at_the_image_edge():
    mask = np.zeros((20, 20), np.uint8)
    fill_polygon(mask, [(-5.5, 2.5), (15.5, 2.5), (15.5, 16.5), (-5.5, 16.5)], rim=1)
    assert mask[3:17, 0].all() and not mask[4:16, 1:15].any()
