"""A function of images as an ONNX document."""

from collections.abc import Callable

import jax
import numpy as np
import onnx
from onnx import helper

import deepconv
from deepconv import nets, ops
from deepconv.interchange.onnx import primitives
from deepconv.interchange.onnx.graph import Graph, Tensor
from deepconv.interchange.onnx.tiling import Tiling

OPSET = 18


def translate(
    function: Callable[[jax.Array], jax.Array],
    shape: nets.Shape,
    dtype: str,
    metadata: dict[str, str],
    tiling: Tiling | None = None,
) -> onnx.ModelProto:
    """`function` of a batch of any size, from "images" to "probabilities".

    With `tiling`, `shape` is that of a tile, and the document takes images of any size.
    """
    (batch,) = jax.export.symbolic_shape("batch")
    raw = jax.ShapeDtypeStruct((batch, *shape), dtype)
    with ops.plain_definitions():
        program = jax.make_jaxpr(function)(raw)
    graph = Graph(Tensor("tiles" if tiling else "images", (0, 1, 2, 3)), batch)
    if tiling:
        graph.name(tiling.cut(graph, "images"), "tiles")
    (result,) = primitives.translate(graph, program, graph.input)
    answer = graph.arranged(result)
    graph.name(tiling.join(graph, answer, "images") if tiling else answer, "probabilities")
    body = helper.make_graph(
        graph.nodes,
        "deepconv",
        [_declare("images", raw, any_size=bool(tiling))],
        [_declare("probabilities", program.out_avals[0], any_size=bool(tiling))],
        graph.constants,
    )
    document = helper.make_model_gen_version(
        body,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="deepconv",
        producer_version=deepconv.__version__,
    )
    helper.set_model_props(document, metadata)
    return document


def _declare(name: str, array: jax.ShapeDtypeStruct, *, any_size: bool) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
    sizes = ["height", "width", array.shape[-1]] if any_size else array.shape[1:]
    return helper.make_tensor_value_info(name, kind, ["batch", *sizes])
