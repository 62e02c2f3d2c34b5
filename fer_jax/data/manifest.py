"""A table that lists image files, with an optional label, split and group for each."""

import posixpath
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from fer_jax.data.folders import Entry, entries_by_folder, left_out, read_entries
from fer_jax.data.images import is_image
from fer_jax.data.samples import Source
from fer_jax.data.tables import Row, Table, find_table, whole_number

NAMES = ("metadata.csv", "manifest.csv")
COLUMNS = {
    "file_name": "file path filepath image imagename imagepath imagefile subdirectoryfilepath",
    "label": "class classname emotion expression category",
    "split": "usage set subset partition",
    "group": "groupid subject subjectid leaf leafid",
}
NO_VALUE = frozenset({"", "na", "n/a", "nan", "null", "#n/a"})


def manifest_table(path: Path) -> Table | None:
    return find_table(path, COLUMNS, "file_name")


def read_manifests(root: Path, tables: list[Table], files: list[str], size: int | None, channels: int | None) -> Source:
    """Reads one manifest, or one in each split's folder. Folders supply the columns that they lack."""
    rows: dict[str, Row] = {}
    for name, row in _rows(root, tables):
        if name in rows:
            raise row.error(f"{name} is listed twice; it is also on line {rows[name].line}")
        rows[name] = row

    by_folder = {entry.id: entry for entry in entries_by_folder(list(rows))}
    entries = []
    for name, row in rows.items():
        entry = by_folder.get(name, Entry(name))
        label = _value(row, "label") if "label" in row.cells else entry.label
        entries.append(replace(entry, label=label, split=row.split() or entry.split, group=_value(row, "group")))
    if any(entry.split for entry in entries):
        for entry in entries:
            if not entry.split:
                raise rows[entry.id].error(f"{entry.id} is in no split's folder; add a split column")

    notes = left_out({name for name in files if name not in rows and is_image(root / name)}, "not in the manifest")
    notes += [note for table in tables for note in table.notes]
    return read_entries(root, entries, "manifest", notes, size, channels)


def _rows(root: Path, tables: list[Table]) -> Iterator[tuple[str, Row]]:
    """Each row, with its file's path under `root`."""
    for table in tables:
        folder = table.path.parent.relative_to(root).as_posix()
        for row in table:
            if not (cell := row.cells["file_name"]):
                raise row.error("the file name is empty")
            name = posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/")))
            if Path(name).is_relative_to(root.absolute()):
                name = Path(name).relative_to(root.absolute()).as_posix()
            # macOS writes é as two characters, where other systems write one.
            spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
            if not (found := next((s for s in spellings if (root / s).is_file()), None)):
                raise row.error(f"there is no file {root / name}")
            yield found, row


def _value(row: Row, column: str) -> str:
    cell = row.cells.get(column, "")
    if cell.lower() in NO_VALUE:
        return ""
    if cell.startswith("#") and cell.endswith(("!", "?")):
        raise row.error(f"the {column} is the spreadsheet error {cell}")
    return cell.removesuffix(".0") if whole_number(cell) is not None else cell
