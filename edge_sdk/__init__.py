"""All that a device needs, and the wire format."""

import os

# onnxruntime reads this when it is imported, and every import of it comes after this package's.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
