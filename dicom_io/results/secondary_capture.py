"""The annotated frame as a Secondary Capture, for a PACS that shows neither SEG nor SR."""

from functools import cache

import highdicom as hd
import numpy as np
from pydicom import uid

from dicom_io.instance import Instance
from dicom_io.parsing import get_text
from dicom_io.results.encoded_dataset import EncodedDataset
from dicom_io.results.overlay import Annotation, draw_rgb
from dicom_io.results.reference import EncodedInstance
from dicom_io.results.sop_common import (
    PLACEHOLDER_ARGUMENTS,
    SourceImageReference,
    build_sop_reference,
    build_template,
    encode_instance,
)
from dicom_io.results.sr_content import Report

BLANK_FRAME_SHAPE = (120, 900)


def write_capture(
    source: Instance, image: SourceImageReference | None, annotation: Annotation, report: Report
) -> EncodedInstance:
    """Draw `annotation` on `image`, a frame of `source`. With no `image` the capture is only the caption."""
    frame = source.get_frame(image.frame or 1) if image else np.zeros(BLANK_FRAME_SHAPE, np.uint8)
    pixels = draw_rgb(frame, annotation)
    content = _build_template().replace(
        Rows=pixels.shape[0],
        Columns=pixels.shape[1],
        SourceImageSequence=[build_sop_reference(image)] if image else None,
        LossyImageCompression="01" if get_text(source.dataset, "LossyImageCompression") == "01" else "00",
    )
    return encode_instance(
        "capture",
        uid.SecondaryCaptureImageStorage,
        content,
        source,
        description=report.title,
        number=report.revision,
        timestamp=report.timestamp,
        pixels=pixels.reshape(-1).data,
    )


@cache
def _build_template() -> EncodedDataset:
    dataset = hd.sc.SCImage(
        np.zeros((8, 8, 3), np.uint8),
        "RGB",
        8,
        "PATIENT",
        "2.25.3",
        patient_orientation=("L", "P"),
        **PLACEHOLDER_ARGUMENTS,
    )
    # The scanner's burnt-in text, which usually names the patient, remains in the pixels.
    return build_template(dataset).replace(
        PatientOrientation="", ConversionType="WSD", BurnedInAnnotation="YES", Laterality=""
    )
