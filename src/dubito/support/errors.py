"""The errors that a user can cause and mend. The command line prints them without a traceback."""


class DubitoError(ValueError):
    """Bad usage or input. The message names the file, the cause and the remedy."""


class UnreadableImageError(DubitoError):
    """One image cannot be read. A run over many images reports it and goes on."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class ModelFileError(DubitoError):
    """A saved model is missing, damaged or from a newer format."""
