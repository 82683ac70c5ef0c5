"""DICOM over the network: listening, sending, querying, storage commitment and DICOMweb."""
