"""Simulated studies that the shipped model measures, small enough to send hundreds."""

from functools import cache

import cv2
from pydicom.uid import JPEGBaseline8Bit, generate_uid

from dicom_io.ultrasound_builder import build_ultrasound_instance
from tests import dicom_files
from training.simulator import simulate_fetal_head, simulate_non_head

NAME, PATIENT_ID, ACCESSION, BIRTH_DATE = "Quennell^Xanthe", "ZX9041733", "ACC5518207", "19870923"
PATIENT_DETAILS = ("Quennell", "quennell", "Xanthe", PATIENT_ID, ACCESSION, BIRTH_DATE)
WIDTHS_MM = (4.5, 5.5, 6.5, 12.0)


@cache
def simulate_pixels(width_mm, columns):
    image = simulate_fetal_head(3, width_mm, 240) if width_mm else simulate_non_head(1)
    scale = columns / image.pixels.shape[1]
    pixels = cv2.resize(image.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return pixels, image.mm_per_pixel / scale


def write_image_file(directory, study_uid, width_mm, columns=480, colour=False, jpeg=False):
    """Write a head, or other anatomy if `width_mm` is None. The file is named for its SOP Instance UID."""
    pixels, mm_per_pixel = simulate_pixels(width_mm, columns)
    pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if colour or jpeg else pixels
    dataset = build_ultrasound_instance(
        pixels,
        mm_per_pixel,
        StudyInstanceUID=study_uid,
        SOPInstanceUID=generate_uid(),
        PatientName=NAME,
        PatientID=PATIENT_ID,
        PatientBirthDate=BIRTH_DATE,
        AccessionNumber=ACCESSION,
    )
    if jpeg:
        dataset.PhotometricInterpretation, dataset.LossyImageCompression = "YBR_FULL_422", "01"
        dicom_files.set_encapsulated_frames(dataset, JPEGBaseline8Bit, [dicom_files.encode_jpeg(pixels)])
    return dicom_files.save_dataset(dataset, directory / f"{dataset.SOPInstanceUID}.dcm")


def find_patient_details(text):
    return [detail for detail in PATIENT_DETAILS if detail in text]
