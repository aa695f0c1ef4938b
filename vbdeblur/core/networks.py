"""The trained networks that ship in the package."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import Any


@cache
def load_network(path: Path) -> Any:
    """An onnxruntime session on one thread, since callers share out the cores themselves."""
    # onnxruntime's wheels store a device id and report to their maker, unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # slow to import

    onnxruntime.disable_telemetry_events()  # in case the calling program imported it first
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
