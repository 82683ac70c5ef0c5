"""The SOP classes that cavum analyses."""

from pydicom import uid

ULTRASOUND_CLASSES = (
    uid.UltrasoundImageStorage,
    uid.UltrasoundMultiFrameImageStorage,
    "1.2.840.10008.5.1.4.1.1.6",  # The retired forms of those two.
    "1.2.840.10008.5.1.4.1.1.3",
)
SECONDARY_CAPTURE_CLASSES = (
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
IMAGE_CLASSES = (*ULTRASOUND_CLASSES, *SECONDARY_CAPTURE_CLASSES)
REPORT_CLASSES = (
    uid.BasicTextSRStorage,
    uid.EnhancedSRStorage,
    uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
)
"""The classes in which scanners send their own measurement reports."""
ANALYSED_CLASSES = (*IMAGE_CLASSES, *REPORT_CLASSES)
IMAGE_MODALITIES = ("US", "OT", "SC", "")
"""The modalities with which a Secondary Capture can be an ultrasound image."""


def get_unsupported_reason(sop_class_uid: str, modality: str) -> str | None:
    """Return why an instance of this SOP class and modality is not measured, or None if it is."""
    is_capture = sop_class_uid in SECONDARY_CAPTURE_CLASSES
    if sop_class_uid in ULTRASOUND_CLASSES or (is_capture and modality in IMAGE_MODALITIES):
        return None
    sop_class = uid.UID(sop_class_uid)
    name = sop_class.name if sop_class.keyword else "a private or unknown class"
    is_ultrasound_modality = modality == "US" and "SR" not in sop_class.keyword
    if is_ultrasound_modality or sop_class == uid.EnhancedUSVolumeStorage:
        return f"ultrasound of a SOP class that cavum does not support ({name})"
    return f"not an ultrasound image ({name})"
