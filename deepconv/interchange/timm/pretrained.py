"""Reads timm's configuration, weights and model card into a network and what goes with it."""

import collections
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy

from deepconv import files, nets
from deepconv.interchange.timm import checkpoint, convnext, resnet, sources
from deepconv.interchange.timm.checkpoint import Checkpoint, Trained

Family = Callable[[Checkpoint], Iterator[Trained]]

_FAMILIES: dict[str, Family] = {
    resnet.ARCHITECTURES: resnet.steps,
    convnext.ARCHITECTURES: convnext.steps,
}
# The arguments of timm's constructors that the weights' shapes reveal, or that only training reads.
_HARMLESS_ARGUMENTS = {
    *("channels", "depths", "dims", "in_chans", "layers", "num_classes", "stem_width"),
    *("drop_path_rate", "drop_rate"),
}
_LICENCE_ENTRY = r"""(?m)^(license\w*):(?:\s+-)?[ \["']*([\w.+-]+)"""  # one, or the first of a list
_IMAGENET_CLASSES = Path(__file__).parent / "imagenet" / "classes.txt"


class Pretrained(NamedTuple):
    """A classifier of images from 0 to 1, whose first layer normalises them.

    Attributes:
        shape: The (height, width, channels) that it was trained on.
        licence: As the model card gives it, such as "apache-2.0", or else "unknown".
    """

    net: nets.Network
    variables: nets.Variables
    shape: nets.Shape
    classes: tuple[str, ...]
    licence: str


def read(source: Path) -> Pretrained:
    """Reads a folder of timm's files, or "hf:OWNER/NAME". `deepconv.load` lists the errors."""
    try:
        config = files.read_json(sources.find(source, sources.CONFIG))
        family = _family(config)  # before the large download
        weights = Checkpoint(safetensors.numpy.load_file(sources.find(source, sources.WEIGHTS)))
        settings = config.get("pretrained_cfg", config)  # the older files are flat
        channels, height, width = settings["input_size"]
        shape = height, width, channels
        steps = [_normalization(settings, channels), *family(weights)]
        net = nets.Network(checkpoint.layers(steps))
        variables = checkpoint.variables(steps, ends_in_output=True)
        _check_fit(net, variables, shape, weights)
        classes = _classes(config, *net.output_shape(shape))
        return Pretrained(net, variables, shape, classes, _licence(source, settings))
    except ValueError as error:
        raise ValueError(f"cannot load {source}: {error}") from None
    except KeyError as error:
        raise ValueError(
            f"cannot load {source}: its files have no {error}; give those of a whole classifier"
        ) from None
    except (IndexError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ValueError(f"cannot load {source}: it is damaged ({error!r})") from None


def _family(config: dict[str, Any]) -> Family:
    name = config.get("architecture")
    if name is None:
        raise ValueError(
            f"its {sources.CONFIG} describes {config.get('model_type', 'a model')} in another"
            " library's format. Choose one of timm's, such as hf:timm/resnet50.a1_in1k"
        )
    arguments = {"global_pool": config.get("global_pool", "avg"), **config.get("model_args", {})}
    changes = [
        f"{argument}={value!r}"
        for argument, value in arguments.items()
        if argument not in _HARMLESS_ARGUMENTS and (argument, value) != ("global_pool", "avg")
    ]
    for pattern, family in _FAMILIES.items():
        if re.fullmatch(pattern, name) and not changes:
            return family
    variant = f"{name} with {', '.join(changes)}" if changes else name
    raise ValueError(
        f"the architecture {variant} is not supported. Choose a plain ResNet, ResNeXt or ConvNeXt,"
        " such as hf:timm/resnet50.a1_in1k or hf:timm/convnext_tiny.in12k_ft_in1k"
    )


def _normalization(settings: dict[str, Any], channels: int) -> Trained:
    mean, spread = (np.full(channels, settings[name], np.float32) for name in ("mean", "std"))
    return Trained(nets.Standardize(), state={"mean": mean, "factor": 1 / spread})


def _check_fit(
    net: nets.Network, variables: nets.Variables, shape: nets.Shape, weights: Checkpoint
) -> None:
    if weights.unread:
        raise ValueError(f"its weights hold {min(weights.unread)}, of an unsupported variant")
    found = sum(array.size for array in jax.tree.leaves(variables["params"]))
    if found != (needed := net.parameter_count(shape)):
        raise ValueError(
            f"it has {found:,} parameters, but its layers take {needed:,} for images of {shape}"
        )


def _classes(config: dict[str, Any], count: int) -> tuple[str, ...]:
    """As timm does, this takes 1,000 classes without names to be ImageNet's."""
    imagenet = _IMAGENET_CLASSES.read_text("utf-8").splitlines()
    given = config.get("label_names") or (imagenet if count == len(imagenet) else range(count))
    names = [str(name) for name in given]
    if len(names) != count:
        raise ValueError(f"it has {count:,} outputs for {len(names):,} label_names")
    uses = collections.Counter(names)
    return tuple(name if uses[name] == 1 else f"{name} ({at})" for at, name in enumerate(names))


def _licence(source: Path, settings: dict[str, Any]) -> str:
    try:
        card = sources.find(source, sources.CARD).read_text("utf-8-sig", "replace")
    except FileNotFoundError, ConnectionError:
        card = ""
    header = re.match(r"\s*---\n(.*?)\n---", card, re.DOTALL)
    stated = dict(re.findall(_LICENCE_ENTRY, header[1] if header else ""))
    return stated.get("license_name") or stated.get("license") or settings.get("license", "unknown")
