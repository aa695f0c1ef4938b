"""Makes the weights and constants that ship in the package. See docs/training.md."""

import os

# onnxruntime's wheels store a device id and report to their maker, unless this is set before the import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
