"""A model that a command saves with other files. Until they follow, the command may run again."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dubito.model.model import Model
from dubito.storage.saved_model import SavedModel
from dubito.support.errors import ModelFileError
from dubito.support.files import destination
from dubito.support.launch import is_main_process
from dubito.support.receipts import drop_receipt, keep_receipt, read_receipt


def is_unfinished(folder: Path, command: str) -> bool:
    """Whether the model there is from a run of this command that was stopped."""
    return bool(_unfinished_ids(destination(folder), command))


@contextmanager
def saved_first(model: Model, folder: Path, command: str, force: bool) -> Iterator[None]:
    """Save the model. It counts as unfinished until the block has written the other files."""
    place = destination(folder)
    earlier = _unfinished_ids(place, command)
    if is_main_process():
        keep_receipt(place, command, model.record.policy.id, *earlier)
    model.save(folder, force=force or bool(earlier))
    yield
    if is_main_process():
        drop_receipt(place)


def _unfinished_ids(place: Path, command: str) -> list[str]:
    writer, ids = read_receipt(place)
    if writer != command:
        return []
    try:
        found = SavedModel.read(place).record.policy.id
    except ModelFileError:
        return []
    return [found] if found in ids else []
