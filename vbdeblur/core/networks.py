"""The trained networks that ship in the package."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any


@cache
def load_network(path: Path) -> Any:
    """An onnxruntime session on one thread, since callers share out the cores themselves."""
    import onnxruntime  # slow to import

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
