"""The DICOM door: receiving instances, and making and sending results."""
