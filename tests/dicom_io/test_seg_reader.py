"""SEGs as a labelling tool writes them."""

import highdicom as hd
import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.sr.codedict import codes

from dicom_io.errors import UnreadableError
from dicom_io.seg_reader import read_masks
from dicom_io.ultrasound_builder import build_ultrasound_instance
from models.tasks.definitions import STRUCTURES_BY_CODE
from tests.dicom_files import save_dataset, set_encapsulated_frames, write_head_file

LABELS = np.zeros((1, 21, 33), np.uint8)
LABELS[0, 2:9, 3:12], LABELS[0, 12:, 20:] = 1, 2
SEGMENTS = [
    ("cavum", hd.sr.CodedConcept("74968005", "SCT", "CSP")),
    ("Pubic Symphysis", codes.SCT.Tissue),
    ("Unseen", codes.SCT.Tissue),
]


@pytest.mark.parametrize(
    ("segmentation_type", "is_jpeg_ls"),
    [("BINARY", False), ("FRACTIONAL", False), ("LABELMAP", False), ("LABELMAP", True)],
)
def test_segments_are_named_by_code_or_else_by_label(segmentation_type, is_jpeg_ls, tmp_path):
    source = build_ultrasound_instance(LABELS[0], 0.2)
    descriptions = [
        hd.seg.SegmentDescription(number, label, codes.SCT.AnatomicalStructure, code, "MANUAL")
        for number, (label, code) in enumerate(SEGMENTS, 1)
    ]
    segmentation = hd.seg.Segmentation(
        [source],
        LABELS,
        segmentation_type,
        descriptions,
        uid.generate_uid(),
        1,
        uid.generate_uid(),
        1,
        *"abcd",
    )
    if is_jpeg_ls:
        set_encapsulated_frames(segmentation, uid.JPEGLSLossless, [imagecodecs.jpegls_encode(LABELS[0])])
    masks = read_masks(save_dataset(segmentation, tmp_path / "seg.dcm"), STRUCTURES_BY_CODE)[
        source.SOPInstanceUID, 1
    ]
    assert list(masks) == ["csp", "pubic-symphysis", "unseen"]
    for number, mask in enumerate(masks.values(), 1):
        assert np.array_equal(mask, LABELS[0] == number)


def test_an_image_is_not_a_seg(tmp_path):
    with pytest.raises(UnreadableError, match="not a DICOM SEG"):
        read_masks(write_head_file(tmp_path / "a.dcm"), STRUCTURES_BY_CODE)
