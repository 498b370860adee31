"""Which pixels decide a class: input gradients, saliency and Grad-CAM."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from deepconv import code_state, image, nets
from deepconv.model import compiled, features, placing
from deepconv.model.inference import Inference
from deepconv.model.model import Predictor
from deepconv.nets.net import LayerName, Mode

_EVALUATING = Mode(train=False)
_HISTOGRAM_METHODS = image.Clahe, image.Histeq, image.Imadjust


def input_gradients(
    model: Predictor, images: Any, classes: Any = None, *, key: jax.Array | None = None
) -> np.ndarray:
    """The gradient of a class's logit with respect to each pixel, on a scale from 0 to 1.

    It passes through the preprocessing and the central crop. `Clahe`, `Histeq` and `Imadjust` rank
    or count pixels, and hand the gradient on unchanged. A committee gives its members' mean.

    Args:
        model: A model or a committee.
        images: Raw images, as for `predict`.
        classes: A class's index or name, or one for each image. By default, the predicted ones.
        key: As for `predict`.

    Returns:
        float32, in the shape of `images`.
    """
    return _explain(_gradients, model, images, classes, None, key, model.input_shape)


def saliency(
    model: Predictor, images: Any, classes: Any = None, *, key: jax.Array | None = None
) -> np.ndarray:
    """The size of `input_gradients` in each pixel's strongest channel (Simonyan et al., 2014).

    Returns:
        float32, (count, height, width), scaled so that each image's largest value is 1.
    """
    return _scaled_to_one(np.abs(input_gradients(model, images, classes, key=key)).max(-1))


def grad_cam(
    model: Predictor,
    images: Any,
    classes: Any = None,
    *,
    layer: int | str | None = None,
    key: jax.Array | None = None,
) -> np.ndarray:
    """Grad-CAM (Selvaraju et al., 2017): where a layer finds evidence for a class.

    It is `relu(sum_k mean(d logit / d A_k) * A_k)` over the layer's channels `A_k`, interpolated
    at the pixels of the raw image. A committee gives the mean of its members' heat maps.

    Args:
        model: A model or a committee.
        images: Raw images, as for `predict`.
        classes: A class's index or name, or one for each image. By default, the predicted ones.
        layer: As for `features`. By default, the last whose output has several rows and columns.
        key: As for `predict`.

    Returns:
        float32, (count, height, width), scaled so that each image's largest value is 1. A map is
        0 where the image is cropped, and everywhere if the layer finds no evidence.
    """
    features.check_layer(layer)
    heat = _explain(_grad_cam, model, images, classes, layer, key, model.input_shape[:2])
    return _scaled_to_one(heat)


def class_indices(model: Predictor, images: Any, classes: Any, key: Any) -> np.ndarray:
    """The index of the class to explain in each image, from `classes` as `grad_cam` takes it."""
    if classes is None:
        predicted = model.predict(images, key=key)
        _check_logits(predicted)
        return predicted.argmax(-1)
    given = np.asarray(classes)
    if given.shape not in ((), (len(images),)):
        raise ValueError(
            f"classes must be one class, or one for each of the {len(images):,} images; got the"
            f" shape {given.shape}"
        )
    chosen = np.broadcast_to(given, len(images)).tolist()
    known = {name: index for index, name in enumerate(model.classes)}
    indices = [known.get(each) if isinstance(each, str) else each for each in chosen]
    for each, index in zip(chosen, indices, strict=True):
        if type(index) is not int or not 0 <= index < len(model.classes):
            raise ValueError(
                f"{each!r} is not a class of {model}; give one of model.classes, or its index"
            )
    return np.array(indices, int)


def _explain(
    method: Callable[..., jax.Array],
    model: Predictor,
    images: Any,
    classes: Any,
    layer: LayerName | None,
    key: jax.Array | None,
    shape: nets.Shape,
) -> np.ndarray:
    """The members' mean of `method`, which gives `shape` for each image, batch by batch."""
    model.trained_for.check_predicts()
    images = model.check_images(images)
    classes = class_indices(model, images, classes, key).astype(np.int32)
    _, size = compiled.call_shape(images.shape)
    result = np.zeros((len(images), *shape), np.float32)
    for number, member in enumerate(model.members):
        code = code_state.snapshot([*member.net.code(), *member.preprocess], with_built_in=False)
        program = _program(method, member.inference, layer, code)
        variables = jax.device_put(member.variables)
        own = compiled.own_key(member.compiled, key, number)
        for batch, first in enumerate(range(0, len(images), size)):
            rows = slice(first, first + size)
            raw = compiled.filled(np.asarray(images[rows]), (1, size, *images.shape[1:]))[0]
            batch_key = None if own is None else jax.random.fold_in(own, batch)
            found = program(variables, raw, np.resize(classes[rows], size), batch_key)
            result[rows] += np.asarray(found)[: len(result[rows])] / len(model.members)
    return result


@functools.lru_cache(maxsize=32)
def _program(
    method: Callable[..., jax.Array], model: Inference, layer: LayerName | None, code: Hashable
) -> Callable[..., jax.Array]:
    """`method`, compiled anew whenever a user's `code` has been edited."""

    def run(variables: nets.Variables, raw: jax.Array, classes: jax.Array, key: Any) -> jax.Array:
        return method(model, layer, variables, image.to_float(raw, model.peak), classes, key)

    return jax.jit(run, compiler_options=model.net.compiler_options())


def _gradients(
    model: Inference,
    _: None,
    variables: nets.Variables,
    pixels: jax.Array,
    classes: jax.Array,
    key: Any,
) -> jax.Array:
    def score(pixels: jax.Array) -> jax.Array:
        logits, _ = model.net.forward(variables, _central_view(model, pixels), key, _EVALUATING)
        return _sum_of_chosen(logits, classes)

    return jax.grad(score)(pixels)


def _grad_cam(
    model: Inference,
    layer: LayerName | None,
    variables: nets.Variables,
    pixels: jax.Array,
    classes: jax.Array,
    key: Any,
) -> jax.Array:
    shapes = dict(model.net.layer_shapes(model.net_input_shape))
    spatial = [name for name, shape in shapes.items() if len(shape) == 3 and min(shape[:2]) > 1]
    if not spatial:
        raise ValueError(f"no layer of {model.net} has rows and columns; use saliency instead")
    layer = spatial[-1] if layer is None else layer
    output, rest = model.net.cut(layer, variables, _central_view(model, pixels), key, _EVALUATING)
    if output.ndim != 4:
        raise ValueError(f"layer {layer!r} gives no rows and columns; choose one of {spatial}")
    gradients = jax.grad(lambda x: _sum_of_chosen(rest(x), classes))(output)
    weights = gradients.astype(jnp.float32).mean((1, 2), keepdims=True)
    heat = jnp.maximum((weights * output).sum(-1), 0)
    name = layer if isinstance(layer, str) else layer % len(shapes)
    heat = jnp.maximum(placing.to_image(heat, name, model, pixels), 0)
    return _scaled_to_one(heat)


def _central_view(model: Inference, pixels: jax.Array) -> jax.Array:
    for step in model.preprocess:
        if isinstance(step, _HISTOGRAM_METHODS):
            fixed = jax.lax.stop_gradient(pixels)
            pixels = step(fixed) + (pixels - fixed)
        else:
            pixels = step(pixels)
    return model.views.central(pixels)[0]


def _sum_of_chosen(logits: jax.Array, classes: jax.Array) -> jax.Array:
    _check_logits(logits)
    return jnp.take_along_axis(logits, classes[:, None], 1).sum()


def _check_logits(logits: Any) -> None:
    if logits.ndim != 2:
        raise ValueError(f"the net must give one logit for each class, not {logits.shape[1:]}")


def _scaled_to_one(heat: Any) -> Any:
    largest = heat.max((1, 2), keepdims=True)
    return heat / (largest + (largest == 0))
