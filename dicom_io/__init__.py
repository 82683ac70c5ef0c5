"""DICOM in and out: frames and calibration, results, listening, sending and querying."""
