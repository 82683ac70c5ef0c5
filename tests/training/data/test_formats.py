"""One rectangle, 30 by 10 pixels with its corner at (20, 15), labelled in each layout."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.imaging.geometry import compute_area, fit_ellipse
from tests import requirements
from tests.dicom_files import save_dataset
from tests.labelled_files import write_image, write_seg
from training.data.case import DataError
from training.data.formats.coco import decode_compressed_counts
from training.data.loading import read_cases
from training.evaluation.metrics import rasterise_outlines

PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64), dtype=np.uint8)
RECTANGLE = np.zeros((48, 64), np.uint8)
RECTANGLE[15:25, 20:50] = 1
# `RECTANGLE` as run lengths in column-major order, as COCO stores them.
RUN_LENGTHS = [20 * 48 + 15, *[10, 38] * 29, 10, 23 + 14 * 48]
# `RUN_LENGTHS` as pycocotools compresses them.
COMPRESSED_COUNTS = "_n0:V1000000000000000000000000000000000000000000000000000000000ad0"


def matches_rectangle(outlines):
    return np.array_equal(rasterise_outlines(outlines, RECTANGLE.shape), RECTANGLE)


def read_error_message(directory):
    with pytest.raises(DataError) as error_info:
        read_cases(directory)
    return str(error_info.value)


@pytest.fixture
def directory(tmp_path):
    for name in "abc":
        write_image(tmp_path / f"images/{name}.png", PIXELS)
    return tmp_path


def test_a_missing_mask_means_unlabelled_and_an_empty_mask_means_absent(directory):
    write_image(directory / "masks/Pubic Symphysis/a.png", RECTANGLE * 255)
    write_image(directory / "masks/Pubic Symphysis/b.png", RECTANGLE * 0)
    (directory / "masks/.DS_Store").touch()
    (directory / "images.csv").write_text(
        "\ufeffFile, Patient,mm_per_pixel,split,plane\r\n"
        "images/a.png,7,0.2,Test,\r\n\r\nb,8,,,\r\nc.png,8,,,Other\r\n,,,,\r\n"
    )
    case_a, case_b, case_c = read_cases(directory)
    assert matches_rectangle(case_a.shapes["pubic-symphysis"])
    assert compute_area(case_a.get_outline("pubic-symphysis")) == pytest.approx(300, abs=1)
    assert (case_a.patient, case_a.mm_per_pixel, case_a.split) == ("7", 0.2, "test")
    assert (case_b.shapes, case_c.shapes, case_c.plane, case_c.split) == (
        {"pubic-symphysis": ()},
        {},
        "other",
        "train",
    )
    assert np.array_equal(case_a.read(), PIXELS)


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(RECTANGLE),
        Image.fromarray(RECTANGLE > 0),
        Image.fromarray(RECTANGLE.astype(np.uint16) * 65535),
        Image.fromarray(RECTANGLE[..., None] * np.uint8([0, 0, 128])),
        Image.fromarray(RECTANGLE[..., None] * np.uint8([0, 0, 0, 90])),
        Image.fromarray(RECTANGLE[..., None] * np.uint8([200, 0, 0])).convert("P"),
    ],
    ids=lambda mask: mask.mode,
)
def test_a_mask_reads_the_same_however_it_was_saved(directory, mask):
    (directory / "masks/x").mkdir(parents=True)
    mask.save(directory / "masks/x/a.png")
    assert matches_rectangle(read_cases(directory)[0].shapes["x"])


def test_label_images_give_a_structure_for_each_value(directory):
    write_image(directory / "masks/a.png", RECTANGLE * 2)
    write_image(directory / "masks/b.png", RECTANGLE)
    case_a, case_b, case_c = read_cases(directory)
    assert matches_rectangle(case_a.shapes["label-2"])
    assert (case_a.shapes["label-1"], case_b.shapes["label-2"], case_c.shapes) == ((), (), {})
    (directory / "structures.csv").write_text("value,structure\n0,background\n1,symphysis\n2,Fetal head\n")
    assert read_cases(directory)[0].shapes.keys() == {"symphysis", "fetal-head"}
    write_image(directory / "masks/c.png", RECTANGLE * 3)
    assert "masks/c.png: holds the value 3" in read_error_message(directory)
    (directory / "structures.csv").write_text("value,structure\n1,te\u0302te\n1,t\u00eate\n2,b\n3,c\n3,d\n")
    assert "has 1 problem:\n  structures.csv line 6: gives the value 3 a second name" in read_error_message(
        directory
    )


def test_one_run_names_every_problem(directory):
    write_image(directory / "masks/x/a.png", RECTANGLE[:40])
    write_image(directory / "masks/x/b.png", 1 - RECTANGLE)
    write_image(directory / "masks/x/stray.png", RECTANGLE)
    write_image(directory / "images/deep.png", PIXELS.astype(np.uint16))
    write_image(directory / "images/a.jpg", PIXELS)
    (directory / "images/short.png").write_bytes((directory / "images/a.png").read_bytes()[:900])
    rows = ["a,1,,train", "b,1,,test", "b,1,,", "gone,2,,", 'c,3,"0,2",', "deep,4,,val"]
    (directory / "images.csv").write_text("\n".join(["file,patient,mm_per_pixel,split", *rows]))
    message = read_error_message(directory)
    for expected in (
        "has 12 problems",
        "masks/x/a.png: is for an image of 64 x 40, but the image is 64 x 48",
        "masks/x/b.png: marks all four corners",
        "masks/x/stray.png: has no image",
        "images/deep.png: has more than 8 bits",
        "images/a.png: has the same name as a.jpg",
        "images/short.png: not a readable image",
        "line 4: b is listed twice",
        "line 5: gone is not among the images",
        "line 6: the pixel size '0,2' is not a number",
        "line 7: the split 'val' must be train or test",
        "has no row for short.png",
        "a.jpg and b.png: are of one patient, but in different splits",
    ):
        assert expected in message


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"file;patient\na;1", "with commas between"),
        (b"file,mm_per_pixel\na,0,2", "write decimals with a point"),
        (b"file,split,Split\na,test,", "two columns called 'split'"),
        (b"file,patient_id\na,1", "unknown column 'patient_id'"),
        ("file,patient\na,1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_table_that_could_be_misread_is_refused_with_the_cause(directory, table, cause):
    (directory / "images.csv").write_bytes(table)
    assert cause in read_error_message(directory)


def test_a_directory_with_no_layout_or_no_labels_is_refused(directory):
    assert "no labelled image" in read_error_message(directory)
    assert "no known layout" in read_error_message(directory / "images")


SHAPE_COLUMNS = (
    "Patient,File, Split,plane,mm_per_pixel,csp_annotated,csp_x,csp_y,csp_length,csp_width,csp_angle\n"
)


def test_a_shape_table_saved_by_a_spreadsheet_is_read(directory):
    rows = "1,images\\a.png,Test,,0.2,1.0,34.5,19.5,30,10,0\n  \n"
    rows += "2,images/b.png,,,,1.0\n3,images/c.png,,Femur ,,0.0\n"
    (directory / "labels.csv").write_text(SHAPE_COLUMNS + rows)
    case_a, case_b, case_c = read_cases(directory)
    assert matches_rectangle(case_a.shapes["csp"])
    assert (case_a.split, case_a.mm_per_pixel, case_b.shapes, case_c.shapes) == (
        "test",
        0.2,
        {"csp": ()},
        {"head": ()},
    )
    (directory / "labels.csv").write_text(SHAPE_COLUMNS.replace("_", " ") + rows)
    assert "has no column 'mm_per_pixel'" in read_error_message(directory)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("Total,,,0.4", "there is no image 'Total'"),
        ("images/a.png,val", "the split 'val'"),
        ("images/a.png,,,NaN", "NaN is not the size of a pixel"),
        ("images/a.png,,,,yes", "csp_annotated is 'yes'"),
        ("images/a.png,,,,1,,19.5,30,10,0", "csp_x is ''"),
        ("images/a.png,,,,1,34.5,19.5,30,0,0", "its csp encloses nothing"),
    ],
)
def test_the_error_for_an_invalid_shape_row_names_its_line(directory, row, cause):
    (directory / "labels.csv").write_text(f"{SHAPE_COLUMNS}1,{row}")
    assert f"labels.csv line 2: {cause}" in read_error_message(directory)


def write_coco(directory, annotations, name="instances_default.json"):
    images = [
        {"id": index, "file_name": f"{stem}.png", "width": 64, "height": 48}
        for index, stem in enumerate("ab")
    ]
    categories = [{"id": 1, "name": "CSP"}, {"id": 2, "name": "head"}]
    (directory / "annotations").mkdir(exist_ok=True)
    (directory / "annotations" / name).write_text(
        json.dumps({"images": images, "categories": categories, "annotations": annotations})
    )


@pytest.mark.parametrize(
    "shape",
    [
        {"segmentation": [[20, 15, 50, 15, 50, 25, 20, 25]]},
        {"segmentation": {"size": [48, 64], "counts": RUN_LENGTHS}},
        {"segmentation": [], "bbox": [20, 15, 30, 10]},
        {"bbox": [30, 5, 10, 30], "attributes": {"rotation": 90}},
    ],
)
def test_coco_shapes_cover_the_same_pixels(directory, shape):
    write_coco(directory, [{"image_id": 0, "category_id": 1} | shape], "instances_Test.json")
    case_a, case_b = read_cases(directory)
    assert matches_rectangle(case_a.shapes["csp"])
    assert (case_a.shapes["head"], case_a.split, case_b.shapes) == ((), "test", {})


def test_compressed_coco_counts_decode_as_in_pycocotools():
    assert decode_compressed_counts(COMPRESSED_COUNTS) == RUN_LENGTHS


def test_coco_problems_are_named(directory):
    (directory / "images/b.png").unlink()
    write_coco(directory, [{"image_id": 0, "category_id": 9}, {"image_id": 5, "category_id": 1}])
    message = read_error_message(directory)
    assert all(
        part in message for part in ("unlisted category 9", "b.png: there is no such image", "image 5")
    )


def write_cvat(directory, shapes):
    (directory / "annotations.xml").write_text(
        f'<annotations><image id="0" name="a.png" width="64" height="48">{shapes}</image>'
        '<image id="1" name="b.png" width="64" height="48"><tag label="Other"/></image></annotations>'
    )


@pytest.mark.parametrize(
    "shape",
    [
        '<polygon label="CSP" points="20,15;50,15;50,25;20,25"/>',
        '<box label="CSP" xtl="30" ytl="5" xbr="40" ybr="35" rotation="90"/>',
        '<mask label="CSP" rle="1, 30, 2, 30, 2, 30, 2, 30, 2, 30, 2, 30, 2, 30, 2, 30, 2, 30, 2, 30, 1"'
        ' left="19" top="15" width="32" height="10"/>',
    ],
)
def test_cvat_shapes_cover_the_same_pixels(directory, shape):
    write_cvat(directory, shape + '<ellipse label="head" cx="32" cy="24" rx="20" ry="10" rotation="30"/>')
    case_a, case_b = read_cases(directory)
    assert matches_rectangle(case_a.shapes["csp"])
    head = fit_ellipse(case_a.get_outline("head"))
    assert (head.x, head.length, np.degrees(head.angle)) == pytest.approx((31.5, 40, 30), abs=0.1)
    assert case_b.plane == "other"


def test_a_cvat_polyline_is_refused(directory):
    write_cvat(directory, '<polyline label="midline" points="1,1;9,9"/>')
    assert "a.png: has midline drawn as polyline" in read_error_message(directory)


def test_hc18_is_read_in_its_published_layout(tmp_path):
    annotation = cv2.ellipse(np.zeros_like(PIXELS), (32, 24), (25, 15), 20, 0, 360, 255)
    for name in ("010_HC", "010_2HC"):
        write_image(tmp_path / f"training_set/{name}.png", PIXELS)
        write_image(tmp_path / f"training_set/{name}_Annotation.png", annotation)
    (tmp_path / "training_set_pixel_size_and_HC.csv").write_text(
        "filename,pixel size(mm),head circumference (mm)\n010_HC.png,0.5,63.8\n010_2HC.png,0.5,63.8\n"
    )
    first_case, second_case = read_cases(tmp_path)
    assert (first_case.patient, first_case.plane) == (second_case.patient, "head-circumference")
    assert fit_ellipse(
        first_case.get_outline("head")
    ).circumference * first_case.mm_per_pixel == pytest.approx(63.8, abs=1)


@pytest.mark.parametrize("bgr", [(0, 255, 0), (0, 255, 255)])
def test_alzubaidi_is_read_in_its_published_layout(tmp_path, bgr):
    group, name = tmp_path / "Trans-cerebellum", "Patient00168_Plane3_1_of_3.png"
    write_image(group / "Trans-cerebellum" / name, PIXELS)
    (group / "Trans-cerebellum-Pixel-Size.csv").write_text(f"Label,Pixel  in mm\n{name},0.12\n")
    assert "unpack" in read_error_message(tmp_path)
    colours = cv2.ellipse(np.zeros((48, 64, 3), np.uint8), (32, 22), (28, 20), 0, 0, 360, (0, 0, 255), -1)
    colours[RECTANGLE > 0] = bgr
    write_image(group / "Trans-cerebellum-Segmentation/SegmentationClass" / name, colours)
    (case,) = read_cases(tmp_path)
    assert matches_rectangle(case.shapes["csp"])
    assert (case.patient, case.plane, case.mm_per_pixel) == ("Patient00168", "trans-cerebellar", 0.12)
    assert (len(case.shapes["head"]), case.shapes["ventricle"]) == (1, ())


def test_dicom_is_preprocessed_as_in_serving(tmp_path):
    image = build_ultrasound_instance(PIXELS, (0.2, 0.4), PatientID="secret")
    (tmp_path / "test").mkdir()
    save_dataset(image, tmp_path / "test/IM1")
    write_seg(tmp_path / "labels.dcm", image, {"Pubic Symphysis": RECTANGLE})
    (case,) = read_cases(tmp_path)
    assert (case.read().shape, case.split, case.labelled_by) == ((96, 64), "test", "people")
    assert compute_area(case.get_outline("pubic-symphysis")) * case.mm_per_pixel**2 == pytest.approx(
        24, abs=0.1
    )
    assert "secret" not in case.patient + case.name


def test_an_automatic_seg_is_model_labelled_until_a_person_draws_one(tmp_path):
    image = build_ultrasound_instance(PIXELS, 0.2)
    save_dataset(image, tmp_path / "image.dcm")
    write_seg(tmp_path / "automatic.dcm", image, {"x": np.roll(RECTANGLE, 5)}, automatic=True)
    assert read_cases(tmp_path)[0].labelled_by == "model"
    write_seg(tmp_path / "first.dcm", image, {"x": RECTANGLE})
    (case,) = read_cases(tmp_path)
    assert case.labelled_by == "people"
    assert matches_rectangle(case.shapes["x"])

    write_seg(tmp_path / "second.dcm", image, {"x": np.roll(RECTANGLE, 1)})
    write_seg(tmp_path / "orphan.dcm", build_ultrasound_instance(PIXELS, 0.2), {"x": RECTANGLE})
    (tmp_path / "broken.dcm").write_bytes(b"nothing")
    message = read_error_message(tmp_path)
    assert all(
        part in message for part in ("second.dcm: outlines x differently", "orphan.dcm: labels", "broken.dcm")
    )


def test_the_real_transperineal_set_reads_without_a_problem():
    cases = read_cases(requirements.require_shared_path("transperineal"))
    assert len(cases) == 453
    assert all(case.shapes.keys() == {"label-1", "label-2"} for case in cases)
