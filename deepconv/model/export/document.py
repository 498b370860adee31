"""A model or committee as an ONNX document: its input, its output and its class names."""

import dataclasses
import json

import jax
import numpy as np
import onnx
from onnx import helper

import deepconv
from deepconv import nets, ops, tasks
from deepconv.data.io import resize
from deepconv.data.io.depth import Depth
from deepconv.model.export import pools, primitives
from deepconv.model.export.graph import Graph, Tensor
from deepconv.model.export.scanning import Tiling
from deepconv.model.model import Model
from deepconv.model.predictor import UNEXPORTABLE_STEPS, Predictor

OPSET = 18
MAX_WEIGHT_BYTES = 2_000_000_000
"""An ONNX file is one protocol buffer, which cannot reach 2 GiB."""


def to_onnx(predictor: Predictor) -> onnx.ModelProto:
    """See `Predictor.export`."""
    members = [_with_plain_pools(member) for member in predictor.members]
    _check(predictor)
    (batch,) = jax.export.symbolic_shape("batch")
    tiling = Tiling(predictor) if isinstance(predictor.task, tasks.PixelTask) else None
    shape = tiling.shape if tiling else predictor.input_shape
    raw = jax.ShapeDtypeStruct((batch, *shape), predictor.pixel_type)
    functions = [(member.inference, member.variables) for member in members]

    def probabilities(images: jax.Array) -> jax.Array:
        first, *others = (run(variables, images, None, np.float32) for run, variables in functions)
        return sum(others, first) / len(members) if others else first

    with ops.plain_definitions():
        program = jax.make_jaxpr(tiling.probabilities if tiling else probabilities)(raw)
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
    helper.set_model_props(document, _metadata(predictor))
    return document


def _metadata(predictor: Predictor) -> dict[str, str]:
    """All that is needed, beside the graph, to repeat `deepconv predict`."""
    *size, channels = predictor.input_shape
    depth = Depth(channels, predictor.peak, predictor.reading.get("value_range"))
    metadata = {"classes": json.dumps(predictor.classes), "pixels": depth.method}
    if isinstance(predictor.task, tasks.Detect):
        metadata |= {"threshold": str(predictor.threshold), "peaks": tasks.peaks.METHOD}
    if not isinstance(predictor.task, tasks.PixelTask):
        metadata["resize"] = resize.method(*size)
    return metadata


def _check(predictor: Predictor) -> None:
    for member in predictor.members:
        for step in member.preprocess:
            if isinstance(step, UNEXPORTABLE_STEPS):
                raise ValueError(
                    f"the preprocessing step {type(step).__name__} cannot be exported to ONNX."
                    " Train without it; Conorm and GlobalContrastNorm can be exported"
                )
        if isinstance(member.net, nets.Network) and member.net.samples_at_test:
            layers = nets.sequence.every_layer(member.net.layers)
            layer = next(layer for layer in layers if layer.samples_at_test)
            raise ValueError(
                f"{layer} ({type(layer).__name__}) samples at test time, which cannot be exported"
                " to ONNX. Export the net with deterministic inference, such as weighted pooling"
            )
    size = sum(leaf.nbytes for leaf in jax.tree.leaves([m.variables for m in predictor.members]))
    if size > MAX_WEIGHT_BYTES:
        raise ValueError(
            f"the weights take {size:,} bytes, and an ONNX file holds {MAX_WEIGHT_BYTES:,}."
            " Export a smaller net, or each of `committee.members` by itself"
        )


def _with_plain_pools(model: Model) -> Model:
    if not isinstance(model.net, nets.Network):
        return model
    return dataclasses.replace(model, net=pools.made_plain(model.net))


def _declare(name: str, array: jax.ShapeDtypeStruct, *, any_size: bool) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(array.dtype))
    sides = ["height", "width", array.shape[-1]] if any_size else array.shape[1:]
    return helper.make_tensor_value_info(name, kind, ["batch", *sides])
