"""A grid of numbers, as a person types it or a spreadsheet saves it."""

from __future__ import annotations

import csv
import re
from itertools import dropwhile
from pathlib import Path

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.errors import DeblurError

MAX_BYTES = 64 * 2**20
NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)(?:/([1-9]\d*))?(\s*%)?")
CELL_ERROR = re.compile(r"#(?:N/A|NV\b|[A-Z/0]{3,}[!?]|#+(?=[,;\t][-\d]))")
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

Rows = dict[int, list[str]]  # the cells of each line, by its number


def read_table(path: Path) -> Array:
    """Commas, semicolons, tabs or spaces part the cells. `#` starts a comment, and words may stand above the grid."""
    if path.stat().st_size > MAX_BYTES:
        raise DeblurError(f"a table may take at most {MAX_BYTES >> 20} MB: save it as TIFF or .npy")
    try:
        rows = _split(path.read_text(encoding="utf-8-sig", errors="replace"))  # headings may be in any code page
    except csv.Error as error:
        raise DeblurError(f"it is not a table of numbers ({error})") from None
    rows = _grid(rows)
    table = np.array([[_number(cell, line) for cell in cells] for line, cells in rows.items()])
    _refuse_ambiguity(rows, table)
    return table


def _split(text: str) -> Rows:
    if "\0" in text:
        raise DeblurError("it is neither a known kind of image nor UTF-8 text: save a table as 'CSV UTF-8'")
    if error := CELL_ERROR.search(text):  # which would otherwise pass for a comment, and hide its row
        line = text.count("\n", 0, error.start()) + 1
        raise DeblurError(f"{error[0]} on line {line} is a spreadsheet's error, not a number")
    lines = _without_brackets(re.sub(r'("?#|```).*', "", text).replace("−", "-")).split("\n")
    numeric = "\n".join(line for line in lines if re.match(r'[\s",;]*[-+.\d]', line))
    if ";" in numeric:
        delimiter = ";"
    elif "," in numeric and not re.search(r'[\d.%]"?[^\S\n]+"?[\d.+-]', numeric):
        delimiter = ","
    elif re.search(r"\S *\t", numeric) and not re.search(r"\d +[\d.]", numeric):
        delimiter = "\t"
    else:
        delimiter, lines = " ", [" ".join(line.split()) for line in lines]
    cells = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in lines)
    rows = {number: [cell.strip() for cell in row] for number, row in enumerate(cells, 1)}
    return {number: row for number, row in rows.items() if any(row)}


def _without_brackets(text: str) -> str:
    """A row to a line, for an array as Python prints it, which wraps long rows, or as MATLAB takes it."""
    if re.search(r"\[\s*\[\s*\[", text):
        raise DeblurError("its brackets hold a stack: save a 3-D PSF as TIFF or .npy")
    if re.search(r"\[\s*\[|\][\s,]*\[", text):
        if text.count("[") != text.count("]"):
            raise DeblurError("its brackets do not pair up")
        return "\n".join(" ".join(row.split()) for row in re.findall(r"\[([^][]*)\]", text))
    if matrix := re.fullmatch(r"\s*\[([^][]*)\];?\s*", text):
        return re.sub(r";[^\S\n]*\n?", "\n", matrix[1])
    return re.sub(r"[][]", "", text)


def _grid(rows: Rows) -> Rows:
    """Without headings, or columns that are empty throughout."""

    def is_heading(line: int) -> bool:
        cells = [cell for cell in rows[line] if cell]
        return not NUMBER.fullmatch(cells[0]) and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) < len(cells)

    rows = {line: rows[line] for line in dropwhile(is_heading, rows)}
    if not rows:
        raise DeblurError("it holds no row of numbers")
    used = [column for cells in rows.values() for column, cell in enumerate(cells) if cell]
    first, last = min(used), max(used)
    counts = {line: sum(map(bool, cells)) for line, cells in rows.items()}
    for line, cells in rows.items():
        if counts[line] != last + 1 - first:
            for cell in filter(None, cells):
                _number(cell, line)
            raise DeblurError(f"line {line} has {counts[line]} of {last + 1 - first} numbers: type 0 in an empty cell")
    return {line: cells[first : last + 1] for line, cells in rows.items()}


def _number(cell: str, line: int) -> float:
    if not (match := NUMBER.fullmatch(cell)):
        raise DeblurError(f"{cell[:30]!r} on line {line} is not a plain number, such as 1200.5")
    number, divisor, percent = match.groups()
    return float(number.replace(",", ".")) / float(divisor or 1) / (100 if percent else 1)


def _refuse_ambiguity(rows: Rows, table: Array) -> None:
    """Stop wherever the same text is a plausible way to write two different kernels."""
    cells = [(line, cell) for line, row in rows.items() for cell in row]
    marked = {mark: [(line, cell) for line, cell in cells if mark in cell] for mark in ".,"}
    for mark, found in marked.items():
        if found and len(found) < len(cells) and all(GROUPED.fullmatch(cell) for _, cell in found):
            line, cell = found[0]
            raise DeblurError(f"'{mark}' in {cell} on line {line} may mark thousands: drop it, or add a decimal place")
    if all(marked.values()):
        raise DeblurError(f"line {marked[','][0][0]} has a decimal comma, and line {marked['.'][0][0]} a decimal point")
    height, width = table.shape
    blocks = np.diff([0, *(np.flatnonzero(np.diff(list(rows)) > 1) + 1), height])
    if len(blocks) > 1 and (blocks == width).all() and width > 1:
        raise DeblurError("its blank lines may part the planes of a stack: save a 3-D PSF as TIFF or .npy")
    if width == 2 and not any(marked.values()) and not table[:, 0].any():
        raise DeblurError("it may be one column with decimal commas, or two columns: use decimal points")
    for name, labels, others in (("row", table[0], height), ("column", table[:, 0], width)):
        if others == len(labels) + 1 > 3 and labels[0] in (0, 1) and (np.diff(labels) == 1).all():
            raise DeblurError(f"its first {name} only counts {labels[0]:g}, {labels[1]:g}, …: save it without labels")
