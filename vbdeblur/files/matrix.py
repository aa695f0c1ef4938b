"""A sparse matrix, as `scipy.sparse.save_npz` writes it."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path

from scipy import sparse

from vbdeblur.errors import DeblurError
from vbdeblur.operators.base import MAX_MATRIX_ENTRIES

MOST_BYTES = 24 * MAX_MATRIX_ENTRIES  # a value and two indices each


def read_matrix(path: Path) -> sparse.csr_array:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        matrix = sparse.load_npz(path) if size <= MOST_BYTES else None
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # type: ignore[union-attr]  # a product would follow bad indices anywhere
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, NotImplementedError) as error:
        raise DeblurError("it is not a whole sparse matrix, as scipy.sparse.save_npz writes one") from error
    if matrix is None or max(matrix.nnz, *matrix.shape) > MAX_MATRIX_ENTRIES:
        raise DeblurError(f"the matrix is past the limit of {MAX_MATRIX_ENTRIES:,} entries")
    return sparse.csr_array(matrix)
