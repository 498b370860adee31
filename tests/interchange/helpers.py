"""Tiny networks in timm's format, and PyTorch's arithmetic for them, written in lax."""

import json

import numpy as np
import safetensors.numpy
from jax import lax
from scipy import special

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGES = np.random.default_rng(0).integers(0, 256, (3, 64, 48, 3), np.uint8)
CARD = "---\ntags:\n- timm\nlicense: cc-by-nc-4.0\n---\n# Card\nlicense: none of this\n"


class Torch:
    """PyTorch's layers on NCHW arrays. Each draws its weights when it is first called."""

    def __init__(self):
        self.weights, self.rng = {}, np.random.default_rng(1)

    def array(self, name, shape, low, high):
        return self.weights.setdefault(name, self.rng.uniform(low, high, shape).astype("f4"))

    def channelwise(self, name, x, low=-0.3, high=0.3):
        return self.array(name, x.shape[1], low, high).reshape(1, -1, *[1] * (x.ndim - 2))

    def conv(self, name, x, maps, size, stride=1, padding=0, groups=1, bias=False):
        shape = (maps, x.shape[1] // groups, size, size)
        bound = 2 / np.prod(shape[1:]) ** 0.5
        kernel, pads = self.array(f"{name}.weight", shape, -bound, bound), [(padding, padding)] * 2
        y = lax.conv_general_dilated(x, kernel, (stride,) * 2, pads, feature_group_count=groups)
        return np.asarray(y) + (self.channelwise(f"{name}.bias", y) if bias else 0)

    def linear(self, name, x, units):
        weight = self.array(f"{name}.weight", (units, x.shape[1]), -0.5, 0.5)
        y = np.einsum("nc...,oc->no...", x, weight)
        return y + self.channelwise(f"{name}.bias", y)

    def affine(self, name, x):
        gain = self.channelwise(f"{name}.weight", x, 0.5, 1.5)
        return x * gain + self.channelwise(f"{name}.bias", x)

    def batch_norm(self, name, x):
        self.weights[f"{name}.num_batches_tracked"] = np.array(7)
        variance = self.channelwise(f"{name}.running_var", x, 0.5, 1.5)
        centred = x - self.channelwise(f"{name}.running_mean", x)
        return self.affine(name, centred / np.sqrt(variance + 1e-5))

    def layer_norm(self, name, x):
        centred = x - x.mean(1, keepdims=True)
        return self.affine(name, centred / np.sqrt(x.var(1, keepdims=True) + 1e-6))


def resnet(nn, x, classes):
    x = nn.batch_norm("bn1", nn.conv("conv1", x, 4, 7, 2, 3)).clip(0)
    pads = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x = np.asarray(lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), pads))
    for block, maps, stride in ("1.0", 4, 1), ("2.0", 6, 2), ("2.1", 6, 1), ("3.0", 8, 2):
        at = f"layer{block}"
        y = nn.batch_norm(f"{at}.bn1", nn.conv(f"{at}.conv1", x, maps, 3, stride, 1)).clip(0)
        y = nn.batch_norm(f"{at}.bn2", nn.conv(f"{at}.conv2", y, maps, 3, 1, 1))
        if stride > 1:
            x = nn.batch_norm(f"{at}.downsample.1", nn.conv(f"{at}.downsample.0", x, maps, 1, 2))
        x = (x + y).clip(0)
    return nn.linear("fc", x.mean((2, 3)), classes)


def convnext(nn, x, classes):
    x = nn.layer_norm("stem.1", nn.conv("stem.0", x, 6, 4, 4, bias=True))
    for stage, block, maps in (0, 0, 6), (1, 0, 10), (1, 1, 10):
        if stage and not block:
            x = nn.layer_norm(f"stages.{stage}.downsample.0", x)
            x = nn.conv(f"stages.{stage}.downsample.1", x, maps, 2, 2, bias=True)
        at = f"stages.{stage}.blocks.{block}"
        y = nn.layer_norm(f"{at}.norm", nn.conv(f"{at}.conv_dw", x, maps, 7, 1, 3, maps, True))
        y = nn.linear(f"{at}.mlp.fc1", y, 4 * maps)
        y = nn.linear(f"{at}.mlp.fc2", y * special.ndtr(y), maps)
        x = x + y * nn.channelwise(f"{at}.gamma", y, 0.5, 1)
    return nn.linear("head.fc", nn.layer_norm("head.norm", x.mean((2, 3))), classes)


FAMILIES = {"resnet18": resnet, "convnext_tiny": convnext}


def normalized(images):
    return ((images / 255 - MEAN) / STD).astype("f4").transpose(0, 3, 1, 2)


def write(folder, weights, architecture, **config):
    settings = {"input_size": [3, *IMAGES.shape[1:3]], "mean": MEAN, "std": STD}
    config = {"architecture": architecture, "pretrained_cfg": settings, **config}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "README.md").write_text(CARD)
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


def weights_of(architecture="resnet18", classes=5):
    FAMILIES[architecture](nn := Torch(), normalized(IMAGES), classes)
    return nn.weights
