"""What `predict` asks of the service's DICOM results, which need an extra."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dubito.data.cases import Case
from dubito.support.errors import DubitoError
from dubito.support.launch import is_main_process
from dubito.support.outputs import Outputs


def require_dicom_extra() -> None:
    if not all(map(find_spec, ("highdicom", "pynetdicom"))):
        raise DubitoError("That needs an extra. In Dubito's folder: pip install '.[dicom]'")


class DicomFolder:
    """Making one checks that it can be filled, before any case is scored."""

    def __init__(self, folder: str | os.PathLike) -> None:
        self._folder = Path(folder)
        require_dicom_extra()
        Outputs("predict", [self._folder / "report.dcm"]).check()

    def write(self, model: Any, cases: Sequence[Case], rows: Sequence[dict[str, Any]]) -> None:
        from dubito.service.dicom.folder import write_results

        if is_main_process():
            write_results(self._folder, model, cases, rows)
