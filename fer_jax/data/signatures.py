"""Files that stand where data should be: placeholders, archives and workbooks."""

from pathlib import Path

from fer_jax.errors import InputError

HEAD = 512  # bytes, enough for every signature
GZIP = b"\x1f\x8b"

_PACKED = "is an archive that is still packed: unpack it, and give the file or folder inside"
_WORKBOOK = "is a spreadsheet workbook: save it as CSV UTF-8"
_SIGNATURES = [  # offset, bytes, cause
    (0, b"version https://git-lfs", "is a Git LFS pointer, not the data: fetch it with `git lfs pull`"),
    (0, b"\xd0\xcf\x11\xe0", _WORKBOOK),
    (0, b"PK\x03\x04", _PACKED),
    (0, b"Rar!\x1a", _PACKED),
    (0, b"7z\xbc\xaf", _PACKED),
    (0, b"\xfd7zXZ", _PACKED),
    (0, GZIP, _PACKED),
    (4, b"1AY&SY", _PACKED),  # bzip2
    (257, b"ustar", _PACKED),
]


def refuse_stand_in(name: Path | str, head: bytes) -> None:
    """Raises if a file's first `HEAD` bytes show that it is not the data itself."""
    if not head:
        raise InputError(f"{name} is empty")
    if str(name).lower().endswith((".xlsx", ".ods")):  # zip files by their bytes
        raise InputError(f"{name} {_WORKBOOK}")
    for offset, signature, cause in _SIGNATURES:
        if head.startswith(signature, offset):
            raise InputError(f"{name} {cause}")
