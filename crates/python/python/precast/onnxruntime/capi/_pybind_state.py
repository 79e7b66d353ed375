"""Another name for `precast.onnxruntime`."""

from precast.onnxruntime import *  # noqa: F403
