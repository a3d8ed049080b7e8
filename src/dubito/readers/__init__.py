"""From a file to its parts: images, DICOM and slides."""
