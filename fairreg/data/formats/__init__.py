"""The scanners' formats behind `images` and `volumes`: DICOM and NIfTI."""
