"""The list of photographs to train and score on, and the check that a folder holds exactly those."""

from __future__ import annotations

import csv
import hashlib
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vbdeblur.errors import UsageError

MANIFEST = Path(__file__).with_name("pictures.csv")
ROLES = ("shipped", "training", "held-out")  # the shipped weights saw it; only later ones may; none may


class Entry(NamedTuple):
    name: str
    role: str
    licence: str
    source: str
    sha256: str


def pictures_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in Image.registered_extensions())


def sha256_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_manifest(path: Path = MANIFEST) -> list[Entry]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if row]
    if rows[:1] != [list(Entry._fields)] or any(
        len(row) != len(Entry._fields) or row[1] not in ROLES for row in rows[1:]
    ):
        raise UsageError(
            f"'{path}' must have the columns {', '.join(Entry._fields)}, with a role of {' or '.join(ROLES)}"
        )
    return [Entry(*row) for row in rows[1:]]


def checked(folder: Path, manifest: Path = MANIFEST, held_out: bool = False) -> list[Path]:
    """The pictures to train on, or else those that are held out."""
    entries = read_manifest(manifest)
    found, listed = (
        {path.name: sha256_of(path) for path in pictures_in(folder)},
        {each.name: each.sha256 for each in entries},
    )
    faults = {
        "missing": listed.keys() - found.keys(),
        "not listed": found.keys() - listed.keys(),
        "changed": {name for name in found.keys() & listed.keys() if found[name] != listed[name]},
    }
    if any(faults.values()):
        told = "; ".join(f"{len(names)} {fault}, such as {min(names)}" for fault, names in faults.items() if names)
        raise UsageError(f"the pictures in '{folder}' are not those of '{manifest}': {told}")
    return [folder / each.name for each in entries if (each.role == "held-out") == held_out]
