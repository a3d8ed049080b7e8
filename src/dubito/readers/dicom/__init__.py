"""DICOM: from a file's header and stored values to what a viewer shows."""

import sys

from dubito.readers.formats import importing

# pydicom imports GDCM, which takes anything importable as `dl` for a module of Python 2 and then
# fails. A folder of that name in the working directory is enough, so the name is hidden meanwhile.
_users_module = sys.modules.pop("dl", None)
sys.modules["dl"] = None  # type: ignore[assignment]
try:
    with importing("pydicom", "pip install --force-reinstall pydicom python-gdcm"):
        import pydicom  # noqa: F401
finally:
    del sys.modules["dl"]
    if _users_module is not None:
        sys.modules["dl"] = _users_module
