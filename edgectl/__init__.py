"""A process controller for an industrial PC."""

import os

__version__ = "0.3.0"

# onnxruntime reports to its vendor unless this is set before it loads, and every path to it passes here.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
