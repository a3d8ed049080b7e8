"""The command line. Commands are thin over the Python API, and import it only when they run."""
