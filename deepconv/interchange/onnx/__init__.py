"""Export to ONNX, by translating a traced JAX program."""

from deepconv.interchange.onnx.document import translate
from deepconv.interchange.onnx.pools import with_window_reductions
from deepconv.interchange.onnx.tiling import Tiling

__all__ = ["Tiling", "translate", "with_window_reductions"]
