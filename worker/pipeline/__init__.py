"""Connects DICOM and the models: files to findings, findings to a study result, and that to DICOM objects.

Only `analysis.load_analysers` imports torch, and only `outputs` imports highdicom.
"""
