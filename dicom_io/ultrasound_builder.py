"""Construction of an ultrasound instance from a pixel array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag

TYPE_2_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientOrientation", "Manufacturer"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)


def build_ultrasound_instance(
    pixels: NDArray[np.uint8] | Sequence[NDArray[np.uint8]],
    mm_per_pixel: float | tuple[float, float] | None,
    **attributes: Any,
) -> Dataset:
    """Return a valid instance of one grey or RGB image, or of a list of frames, in a new study.

    `mm_per_pixel` may be a pair, for x and y. `attributes`, by DICOM keyword, are set last.
    Save it with `save_as(path, enforce_file_format=True)`.
    """
    frames = pixels[np.newaxis] if isinstance(pixels, np.ndarray) else np.stack(pixels)
    if frames.dtype != np.uint8 or frames.ndim < 3 or frames.shape[3:] not in ((), (3,)):
        raise ValueError(f"pixels must be grey or RGB uint8, not {frames.dtype} {frames.shape[1:]}")
    image = Dataset()
    image.SpecificCharacterSet = "ISO_IR 192"
    image.SOPClassUID = uid.UltrasoundImageStorage
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(image, keyword, uid.generate_uid(prefix=None))
    image.Modality, image.ImageType = "US", ["DERIVED", "SECONDARY", "OBSTETRICAL"]
    image.Laterality = ""
    image.SeriesNumber = image.InstanceNumber = 1
    image.Rows, image.Columns = frames.shape[1:3]
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    if frames.ndim == 4:
        image.SamplesPerPixel, image.PhotometricInterpretation, image.PlanarConfiguration = 3, "RGB", 0
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 8, 8, 7, 0
    if len(frames) > 1:
        image.SOPClassUID, image.NumberOfFrames = uid.UltrasoundMultiFrameImageStorage, len(frames)
        image.FrameIncrementPointer, image.FrameTime = Tag("FrameTime"), 33.3
    if mm_per_pixel is not None:
        box = (0, 0, image.Columns - 1, image.Rows - 1)
        image.SequenceOfUltrasoundRegions = [build_tissue_region(box, mm_per_pixel)]
    image.add_new("PixelData", "OB", frames.tobytes() + bytes(frames.size % 2))
    for keyword, value in (dict.fromkeys(TYPE_2_KEYWORDS, "") | attributes).items():
        setattr(image, keyword, value)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
    image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
    return image


def build_tissue_region(box: tuple[int, int, int, int], mm_per_pixel: float | tuple[float, float]) -> Dataset:
    """Return a calibrated 2D region. `box` is left, top, right and bottom, all inclusive."""
    x_mm, y_mm = np.broadcast_to(mm_per_pixel, 2).tolist()
    region = Dataset()
    region.RegionSpatialFormat, region.RegionDataType, region.RegionFlags = 1, 1, 2
    region.RegionLocationMinX0, region.RegionLocationMinY0 = box[:2]
    region.RegionLocationMaxX1, region.RegionLocationMaxY1 = box[2:]
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    region.PhysicalDeltaX, region.PhysicalDeltaY = x_mm / 10, y_mm / 10
    return region
