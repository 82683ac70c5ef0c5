"""What a PACS sends when it corrects or withdraws images, and what it shows after rejection notes."""

import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from tests.dicom_files import encode_jpeg, save_dataset, set_encapsulated_frames

PATIENT_KEYWORDS = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "AccessionNumber")


def create_corrected_copy(path, jpeg_quality=None, **attributes):
    """Save the image `path` with other `attributes` and the same UIDs, optionally as lossy JPEG."""
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    if jpeg_quality:
        frame = encode_jpeg(dataset.pixel_array, quality=jpeg_quality)
        set_encapsulated_frames(dataset, uid.JPEGBaseline8Bit, [frame]).LossyImageCompression = "01"
    return save_dataset(dataset, path.with_name(f"{uid.generate_uid()}.dcm"))


def create_rejection_note(paths, code="113037", **attributes):
    """Save a Key Object Selection document titled `code` that names the images `paths`."""
    images = [pydicom.dcmread(path, stop_before_pixels=True) for path in paths]
    references = [
        _build_item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
        for image in images
    ]
    series = [
        _build_item(SeriesInstanceUID=image.SeriesInstanceUID, ReferencedSOPSequence=[reference])
        for image, reference in zip(images, references, strict=True)
    ]
    study_uid = images[0].StudyInstanceUID
    note = _build_item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID=study_uid,
        Modality="KO",
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[
            _build_item(CodeValue=code, CodingSchemeDesignator="DCM", CodeMeaning="Title")
        ],
        ContentSequence=[
            _build_item(RelationshipType="CONTAINS", ValueType="IMAGE", ReferencedSOPSequence=[reference])
            for reference in references
        ],
        CurrentRequestedProcedureEvidenceSequence=[
            _build_item(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series)
        ],
        **{keyword: images[0].get(keyword, "") for keyword in PATIENT_KEYWORDS} | attributes,
    )
    note.file_meta = FileMetaDataset()
    note.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return save_dataset(note, paths[0].with_name(f"{note.SOPInstanceUID}.dcm"))


def get_rejected_uids(datasets):
    """Return the UIDs that the rejection notes among `datasets` name."""
    return {
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for dataset in datasets
        if dataset.Modality == "KO"
        for item in dataset.ContentSequence
    }


def list_visible_results(datasets):
    """Return cavum's results among `datasets` that an archive which honours rejection notes would show."""
    rejected_uids = get_rejected_uids(datasets)
    datasets_by_uid = {dataset.SOPInstanceUID: dataset for dataset in datasets if dataset.Modality != "KO"}
    return [
        dataset
        for dataset in datasets_by_uid.values()
        if dataset.get("Manufacturer") == "cavum" and dataset.SOPInstanceUID not in rejected_uids
    ]


def get_predecessor_uid(report):
    if "PredecessorDocumentsSequence" not in report:
        return None
    (reference,) = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
    return reference.ReferencedSOPInstanceUID


def _build_item(**attributes):
    item = Dataset()
    item.update(attributes)
    return item
