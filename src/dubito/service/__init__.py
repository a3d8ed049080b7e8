"""A model at work: one service, with HTTP and DICOM as its two doors."""
