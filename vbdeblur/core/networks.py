"""The trained networks that ship in the package."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


@cache
def load_network(path: Path) -> Any:
    """An onnxruntime session on one thread, since callers share out the cores themselves."""
    options = _runtime().SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    return _runtime().InferenceSession(path, options, providers=["CPUExecutionProvider"])


@cache
def _runtime() -> Any:
    """With one pool of memory for all the sessions, each of which would otherwise keep the most that it ever needed."""
    # onnxruntime's wheels store a device id and report to their maker, unless this is set before the import.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort  # slow to import

    ort.disable_telemetry_events()  # in case the calling program imported it first
    with suppress(RuntimeError):  # or made such a pool
        memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
        ort.create_and_register_allocator(memory, ort.OrtArenaCfg({}))
    return ort
