"""Why results are assembled from templates that highdicom builds, and not by highdicom for each image."""

import highdicom as hd
import numpy as np
import pytest
from pydicom.sr.codedict import codes

from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.sop_common import PLACEHOLDER_ARGUMENTS
from dicom_io.ultrasound_builder import build_ultrasound_instance


def build_plain_segmentation(source, frame_count=1):
    structure = codes.SCT.AnatomicalStructure
    return hd.seg.Segmentation(
        [source],
        np.ones((frame_count, 8, 8), bool),
        "BINARY",
        [hd.seg.SegmentDescription(1, "CSP", structure, structure, "MANUAL")],
        manufacturer_model_name="test",
        software_versions="1",
        device_serial_number="0",
        **PLACEHOLDER_ARGUMENTS,
    )


def test_highdicom_alone_refuses_a_cine_and_a_header_without_a_type_2_attribute():
    frame = np.zeros((8, 8), np.uint8)
    single_frame_image = build_ultrasound_instance(frame, 0.2)
    assert build_plain_segmentation(single_frame_image).NumberOfFrames == 1
    with pytest.raises((ValueError, AttributeError, RuntimeError)):
        build_plain_segmentation(build_ultrasound_instance([frame, frame], 0.2), 2)
    del single_frame_image.PatientBirthDate
    with pytest.raises(AttributeError):
        build_plain_segmentation(single_frame_image)


def test_replacing_an_attribute_of_a_template_gives_the_bytes_that_highdicom_gives():
    def encode_text_item(text):
        return EncodedDataset.from_elements(hd.sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS"))

    assert encode_text_item("-").replace(TextValue="Zoë").data == encode_text_item("Zoë").data
