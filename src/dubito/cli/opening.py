"""The MODEL of several commands: a saved model, or an export, which needs no PyTorch."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, cast

from dubito.support.errors import DubitoError
from dubito.support.files import expanded

if TYPE_CHECKING:
    from dubito.model.model import Model
    from dubito.storage.record import Record


def files_read(folder: Path) -> list[Path]:
    """As inputs that no output may replace."""
    from dubito.export.manifest import FILES, is_export

    if is_export(folder):
        return [expanded(folder) / name for name in FILES]
    from dubito.storage.folder import model_files

    return model_files(folder)


def read_record(folder: Path) -> "Record":
    """Its task and rules, without building a network."""
    from dubito.export.manifest import Manifest, is_export

    if is_export(folder):
        return cast("Record", Manifest.read(expanded(folder)))
    from dubito.storage.saved_model import SavedModel

    return SavedModel.read(expanded(folder)).record


def open_model(
    folder: Path, device: str | None, precision: str | None, quick_start: bool = False
) -> "Model":
    import dubito
    from dubito.export.manifest import is_export

    if not is_export(folder):
        return dubito.load(folder, device=device, precision=precision)
    if device not in (None, "cpu") or precision not in (None, "auto", "float32"):
        raise DubitoError(
            f"{folder} is an export, which Dubito runs on the CPU in float32. Leave out --device "
            "and --precision, or give the model that it came from."
        )
    require_export_extra("onnxruntime")
    from dubito.export.exported_model import ExportedModel

    # These commands ask only for the core that the two classes share, and for `save`.
    return cast("Model", ExportedModel.load(expanded(folder), quick_start))


def check_calibrated_place(folder: Path, out: Path, force: bool) -> None:
    """Raise now what saving a calibrated copy at `out` would raise."""
    from dubito.export.manifest import is_export

    if is_export(folder):
        require_export_extra("onnx", "onnxruntime")
        from dubito.export.exported_model import calibration_outputs

        calibration_outputs(folder, out, force)
    else:
        from dubito.storage.folder import check_destination

        check_destination(out, force)


def require_export_extra(*packages: str) -> None:
    if not all(map(find_spec, packages)):
        raise DubitoError("Exports need an extra. In Dubito's folder: pip install '.[export]'")
