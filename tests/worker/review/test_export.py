import csv
import io
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.dicom_files import draw_head, encode_jpeg
from training.simulator import simulate_fetal_head
from worker.review.deidentification import mask_outside_head
from worker.review.export import DatasetExporter


def read_exported_rows(console):
    """Return the rows of images.csv, each with its images keyed by directory."""
    files = dict(DatasetExporter(console.database, console.settings).iterate_files())
    rows = list(csv.DictReader(io.StringIO(files.pop("images.csv").decode())))
    for row in rows:
        row_files = {name: content for name, content in files.items() if name.endswith(row["file"])}
        row |= {
            name.rpartition("/")[0]: np.array(Image.open(io.BytesIO(content)))
            for name, content in row_files.items()
        }
    return rows


def measure_mask_height(mask):
    return int(mask.any(axis=1).sum())


def burn_in_name(pixels, origin, colour, scale=0.5):
    """Return `pixels` with a name drawn at `origin`, and the mask of that text."""
    text_mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.putText(
        text_mask, "DOE, JANE 12/04/1993", origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 1, cv2.LINE_AA
    )
    opacity = text_mask / 255 if pixels.ndim == 2 else text_mask[..., None] / 255
    return (pixels * (1 - opacity) + np.multiply(colour, opacity)).astype(np.uint8), text_mask > 0


def test_only_reviewer_confirmed_outlines_are_exported(console):
    console.receive(3)
    console.review(console.receive(5), "rejected")
    console.review(console.receive(4, 4), "accepted")
    console.review(console.receive(4), "corrected", 6)
    console.review(console.receive(0, PatientID="P2"), "accepted")

    absent_row, accepted_row, corrected_row = sorted(
        read_exported_rows(console), key=lambda row: measure_mask_height(row["masks/csp"])
    )
    assert [measure_mask_height(row["masks/csp"]) for row in (absent_row, accepted_row, corrected_row)] == [
        0,
        20,
        30,
    ]
    assert set(np.unique(accepted_row["masks/head"])) == {0, 255} and accepted_row["mm_per_pixel"] == "0.2"
    assert accepted_row["patient"] == corrected_row["patient"] != absent_row["patient"]


def test_a_caliper_moved_to_something_else_leaves_no_mask(console):
    corrections = [{"image": 0, "ends": [[120, 140], [120, 160]]}]
    console.review(console.receive(4), "corrected", corrections=corrections)

    (row,) = read_exported_rows(console)
    assert "masks/csp" not in row and "masks/head" in row


def test_exported_pixels_are_square(console):
    console.review(console.receive(4, mm_per_pixel=(0.2, 0.3)), "accepted")

    (row,) = read_exported_rows(console)
    assert (row["mm_per_pixel"], row["images"].shape, measure_mask_height(row["masks/csp"])) == (
        "0.2",
        (450, 400),
        30,
    )


def test_the_export_contains_no_identifier_or_date(console):
    # Faint, so that the fake analyser does not detect it as skull.
    pixels, name_mask = burn_in_name(draw_head(), (10, 18), 55)
    identifiers = {"PatientName": "Doe^Jane", "PatientID": "MRN-778899", "AccessionNumber": "ACC-445566"}
    identifiers |= {"StudyInstanceUID": "1.2.826.55", "StudyDate": "20260301", "PatientBirthDate": "19930412"}
    console.review(console.receive(pixels, **identifiers), "accepted")

    download = console.create_user_client().get("/api/reviewed.zip").content
    archive = zipfile.ZipFile(io.BytesIO(download))
    for identifier in (*identifiers.values(), "Test reviewer"):
        assert identifier.encode() not in download
    assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
    (image,) = (Image.open(archive.open(path)) for path in archive.namelist() if path.startswith("images/"))
    assert not image.info and not np.array(image)[name_mask].any()
    assert np.array(image)[150, 120] == pixels[150, 120]


@pytest.mark.parametrize("colour", [255, 200, (255, 255, 0), (0, 160, 255)])
@pytest.mark.parametrize("scale", [0.4, 0.9])
def test_a_name_written_over_the_head_is_blanked(colour, scale):
    grey = simulate_fetal_head(3).pixels
    rows, columns = grey.shape
    pixels, name_mask = burn_in_name(
        grey if np.isscalar(colour) else np.dstack([grey] * 3), (columns // 3, rows // 2), colour, scale
    )
    head_mask = (
        cv2.ellipse(np.zeros_like(grey), ((columns / 2, rows / 2), (columns * 0.6, rows * 0.6), 0), 1, -1) > 0
    )

    masked_pixels = mask_outside_head(np.array(Image.open(io.BytesIO(encode_jpeg(pixels)))), head_mask)
    assert not masked_pixels[name_mask].any() and not masked_pixels[~head_mask].any()
    assert (masked_pixels[head_mask] > 0).mean() > 0.75
