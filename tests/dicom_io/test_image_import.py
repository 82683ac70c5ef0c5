import numpy as np
import pytest
from PIL import Image

from dicom_io.errors import UnreadableError
from dicom_io.image_import import import_raster_image
from tests.dicom_files import encode_jpeg

PIXELS = np.random.default_rng(0).integers(0, 256, (120, 160), np.uint8)


def test_a_jpeg_with_missing_data_is_unreadable_although_it_has_an_end_marker(tmp_path):
    data, path = encode_jpeg(PIXELS), tmp_path / "a.jpg"
    path.write_bytes(data[: len(data) // 2] + b"\xff\xd9")
    with pytest.raises(UnreadableError, match=r"damaged|truncated"):
        import_raster_image(path, 0.2)


@pytest.mark.parametrize(
    ("mode", "options", "trailer"),
    [
        ("RGB", {"progressive": True}, b""),
        ("CMYK", {}, b""),
        ("L", {"dpi": (96, 96)}, b"\xff\xda other data"),
    ],
)
def test_an_intact_jpeg_is_read_however_it_was_saved(tmp_path, mode, options, trailer):
    Image.fromarray(PIXELS).convert(mode).save(path := tmp_path / "a.jpg", quality=98, **options)
    path.write_bytes(path.read_bytes() + trailer)
    frame = np.atleast_3d(import_raster_image(path, 0.2).get_frame())
    assert np.abs(frame[..., 0] - PIXELS.astype(int)).mean() < 3


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_one_scale_is_refused_for_pixels_that_are_not_square(tmp_path, name):
    Image.fromarray(PIXELS).save(tmp_path / name, dpi=(80, 90))
    with pytest.raises(UnreadableError, match="not square"):
        import_raster_image(tmp_path / name, 0.2)
    assert import_raster_image(tmp_path / name, None).layout.rows == 120


def test_an_animated_png_is_refused(tmp_path):
    first_frame, second_frame = map(Image.fromarray, (PIXELS, ~PIXELS))
    first_frame.save(tmp_path / "a.png", save_all=True, append_images=[second_frame])
    with pytest.raises(UnreadableError, match="animated"):
        import_raster_image(tmp_path / "a.png", 0.2)
