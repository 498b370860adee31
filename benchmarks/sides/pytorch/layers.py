"""A network's layers in PyTorch. A new kind of layer is one entry of `LAYERS`.

Arrays are channels last. A grouped ensemble is one network with its members' channels side by
side, so every layer takes the number of members.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.sides.pytorch.timm_nets import import_timm


class Layer:
    """One entry of `cases.describe`.

    Attributes:
        unread: The settings that differ from the default, and that no module has asked for.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields, self.unread = fields, set(fields["changed"])

    def __getattr__(self, name: str) -> Any:
        self.unread.discard(name)
        return self._fields[name]


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Dense(nn.Module):
    """Flattens as (height, width, channels), which moves nothing in a channels-last array."""

    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.members, self.channels = members, layer.shape[-1]
        self.linear = nn.Linear(torch.Size(layer.shape).numel(), members * layer.units)

    def forward(self, x: Tensor) -> Tensor:
        x, count, members = x.movedim(1, -1), x.shape[0], self.members
        if members == 1:
            return self.linear(x.flatten(1))
        x = x.reshape(count, -1, members, self.channels).permute(2, 0, 1, 3).flatten(2)
        kernels = self.linear.weight.unflatten(0, (members, -1)).transpose(1, 2)
        x = torch.baddbmm(self.linear.bias.view(members, 1, -1), x, kernels)
        return x.transpose(0, 1).flatten(1)


class ResponseNorm(nn.Module):
    """The sums are one product with a banded matrix, and the power -0.75 is two square roots."""

    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.channels, self.beta = layer.shape[-1], layer.beta
        band = (
            torch.ones(self.channels, self.channels)
            .triu(-(layer.size // 2))
            .tril((layer.size - 1) // 2)
        )
        self.register_buffer("band", layer.sum_alpha * band)
        self.register_buffer("offset", torch.full((self.channels,), float(layer.offset)))

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1)
        sums = F.linear((x * x).reshape(-1, self.channels), self.band, self.offset).view(x.shape)
        with torch.autocast(x.device.type, enabled=False):  # which would widen the roots
            if self.beta != 0.75:
                return (x * sums**-self.beta).movedim(-1, 1)
            root = sums.rsqrt()
            return (x * (root * root.sqrt())).movedim(-1, 1)


class _Sample(torch.autograd.Function):
    """One uniform number for each output, against a running sum of shifted slices."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, window: int, stride: int) -> Tensor:
        height, width = x.shape[2:]
        rows, columns = (
            min(-((window - size) // stride), (size - 1) // stride) * stride + 1
            for size in (height, width)
        )
        padded = F.pad(x, (0, columns + window - 1 - width, 0, rows + window - 1 - height))
        corners = [(i, j) for i in range(window) for j in range(window)]
        cells = [padded[:, :, i : i + rows : stride, j : j + columns : stride] for i, j in corners]
        sums = [cells[0].float()]
        for cell in cells[1:]:
            sums.append(sums[-1] + cell)
        threshold = torch.rand_like(sums[-1]) * sums[-1]
        value, place = cells[0], torch.zeros_like(threshold)
        for (i, j), cell, before in zip(corners[1:], cells[1:], sums[:-1], strict=True):
            beyond = before < threshold
            value = torch.where(beyond, cell, value)
            place = place.masked_fill_(beyond, i * width + j)
        down = torch.arange(0, rows, stride, device=x.device)[:, None]
        across = torch.arange(0, columns, stride, device=x.device)
        ctx.save_for_backward(x, place.long() + (down * width + across))
        ctx.window, ctx.stride = [window, window], [stride, stride]
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        x, places = ctx.saved_tensors
        # Max pooling's tuned backward kernel follows whichever places it is given.
        spread = torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, x, ctx.window, ctx.stride, [0, 0], [1, 1], True, places
        )
        return spread, None, None


class StochasticPool(nn.Module):
    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.window, self.stride = layer.window, layer.stride
        self.sum = nn.AvgPool2d(layer.window, layer.stride, ceil_mode=True, divisor_override=1)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return _Sample.apply(x, self.window, self.stride)
        return self.sum(x * x) / self.sum(x).clamp_min(1e-12)


class Residual(nn.Module):
    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.inner = build(layer.layers, members)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.inner(x)


class DropConnect(nn.Linear):
    """A mask for each example, and one batched product. It predicts with the mean weights."""

    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__(torch.Size(layer.shape).numel(), layer.units)
        self.kept = 1 - layer.rate

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1).flatten(1)
        if not self.training:
            return self.kept * super().forward(x)
        weight, bias = (
            x.new_empty(len(x), *part.shape).bernoulli_(self.kept) * part.to(x.dtype)
            for part in (self.weight, self.bias)
        )
        return torch.baddbmm(bias[..., None], weight, x[..., None])[..., 0]


class LocallyConnected(nn.Module):
    """One batched product over the positions."""

    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.size, self.padding = layer.size, layer.padding
        self.sizes = [size + 2 * layer.padding - layer.size + 1 for size in layer.shape[:2]]
        positions, inputs = self.sizes[0] * self.sizes[1], layer.size**2 * layer.shape[-1]
        self.weight = nn.Parameter(torch.randn(positions, inputs, layer.maps) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(positions, 1, layer.maps))

    def forward(self, x: Tensor) -> Tensor:
        x, (height, width) = F.pad(x, [self.padding] * 4).permute(2, 3, 0, 1), self.sizes
        corners = itertools.product(range(self.size), repeat=2)
        patches = torch.cat([x[i : i + height, j : j + width] for i, j in corners], -1)
        y = torch.baddbmm(self.bias, patches.flatten(0, 1), self.weight)
        return y.transpose(0, 1).contiguous().unflatten(1, self.sizes).movedim(-1, 1)


class TableConv(nn.Conv2d):
    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__(layer.shape[-1], layer.maps, layer.size, layer.stride, layer.padding)
        self.register_buffer("table", torch.tensor(layer.table).T[..., None, None])

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight * self.table, self.bias, self.stride, self.padding)


class Subsample(nn.Module):
    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.sum = nn.AvgPool2d(layer.window, divisor_override=1)
        self.gain = nn.Parameter(torch.full((layer.shape[-1], 1, 1), layer.window**-2))
        self.bias = nn.Parameter(torch.zeros_like(self.gain))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias.to(x.dtype), self.sum(x), self.gain.to(x.dtype))


class Rbf(nn.Module):
    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.register_buffer("codes", torch.tensor(layer.codes))

    def forward(self, x: Tensor) -> Tensor:
        return -(x[:, None] - self.codes).square().sum(-1)


class Zca(nn.Module):
    """Only the product is timed, so its matrix is not fitted."""

    def __init__(self, layer: Layer, members: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.eye(torch.Size(layer.shape).numel()))
        self.register_buffer("shift", torch.zeros(len(self.matrix)))

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1)
        return F.linear(x.flatten(1), self.matrix, self.shift).view(x.shape).movedim(-1, 1)


def _maxout(layer: Layer, members: int) -> nn.Module:
    return Apply(
        lambda x: x.movedim(1, -1).unflatten(-1, (layer.pieces, -1)).amax(-2).movedim(-1, 1)
    )


def _conv(layer: Layer, members: int) -> nn.Module:
    inputs, outputs, groups = (members * n for n in (layer.shape[-1], layer.maps, layer.groups))
    return nn.Conv2d(inputs, outputs, layer.size, layer.stride, layer.padding, groups=groups)


def _batch_norm(layer: Layer, members: int) -> nn.Module:
    kind = nn.BatchNorm2d if len(layer.shape) == 3 else nn.BatchNorm1d
    return kind(members * layer.shape[-1], momentum=1 - layer.momentum)


LAYERS: dict[str, Callable[[Layer, int], nn.Module]] = {
    "Conv": _conv,
    "Dense": Dense,
    "Tanh": lambda layer, _: Apply(lambda x: 1.7159 * torch.tanh(x * (2 / 3))),
    "Relu": lambda layer, _: nn.ReLU(),
    "Gelu": lambda layer, _: nn.GELU("tanh"),
    "Linear": lambda layer, _: nn.Identity(),
    "Scale": lambda layer, _: Apply(lambda x: x * layer.factor),
    "Dropout": lambda layer, _: nn.Dropout(layer.rate),
    "MaxPool": lambda layer, _: nn.MaxPool2d(layer.window, layer.stride, ceil_mode=True),
    "AveragePool": lambda layer, _: nn.AvgPool2d(layer.window, layer.stride, ceil_mode=True),
    "StochasticPool": StochasticPool,
    "GlobalMaxPool": lambda layer, _: Apply(lambda x: x.amax((2, 3))),
    "GlobalAveragePool": lambda layer, _: Apply(lambda x: x.mean((2, 3))),
    "ResponseNorm": ResponseNorm,
    "BatchNorm": _batch_norm,
    "Residual": Residual,
    # The rest take no grouped ensembles.
    "DropConnect": DropConnect,
    "Maxout": _maxout,
    "LocallyConnected": LocallyConnected,
    "TableConv": TableConv,
    "Subsample": Subsample,
    "Rbf": Rbf,
    "Zca": Zca,
    "Timm": lambda layer, _: import_timm().create_model(layer.architecture),
}


def build(described: Sequence[dict[str, Any]], members: int = 1) -> nn.Module:
    """The module for the layers that `cases.describe` gives."""
    layers = [*map(Layer, described)]
    for first, second in itertools.pairwise(range(len(layers))):
        # After the pool, such an activation gives the same from fewer values.
        if layers[first].monotonic and layers[second].kind == "MaxPool":
            layers[first], layers[second] = layers[second], layers[first]
    modules = [_module(layer, members) for layer in layers]
    for before, module in itertools.pairwise(modules):
        if isinstance(module, nn.ReLU) and isinstance(before, nn.Conv2d):
            module.inplace = True
    return nn.Sequential(*modules).to(memory_format=torch.channels_last)


def _module(layer: Layer, members: int) -> nn.Module:
    """Refuses what it cannot build in full: a peer that left out a shortcut would do less work."""
    if layer.kind not in LAYERS:
        raise ValueError(f"the PyTorch peer has no {layer.kind}; add it to LAYERS")
    module = LAYERS[layer.kind](layer, members)
    if layer.unread:
        settings = " and ".join(sorted(layer.unread))
        raise ValueError(f"the PyTorch peer's {layer.kind} has no {settings}; add that in LAYERS")
    return module


def conv_block(inputs: int, outputs: int) -> nn.Module:
    """Two 3x3 convolutions, each with batch normalisation and ReLU."""
    modules = []
    for channels in (inputs, outputs):
        conv = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        modules += [conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*modules)


def side_by_side(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Raw (count, members, height, width, channels) images as a network's channels-last input."""
    return (images.permute(0, 2, 3, 1, 4).flatten(3).to(dtype) / 255).permute(0, 3, 1, 2)
