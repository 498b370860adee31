"""timm's ResNets (He et al., 2016), with the wide, ResNeXt and ResNet-D variants."""

from collections.abc import Iterator

from deepconv import nets
from deepconv.interchange.timm.checkpoint import Checkpoint, Trained, residual

ARCHITECTURES = r"resnet\d+[cdst]?|wide_resnet\d+_2|resnext\d+d?_\d+x\d+d"

_RELU, _LINEAR = Trained(nets.Relu()), Trained(nets.Linear())


def steps(weights: Checkpoint) -> Iterator[Trained]:
    """The layers after the input's normalisation. The weights tell the depths and widths."""
    if weights.has("conv1.0"):
        yield from (weights.conv("conv1.0", stride=2), weights.batch_norm("conv1.1"), _RELU)
        yield from (weights.conv("conv1.3"), weights.batch_norm("conv1.4"), _RELU)
        yield weights.conv("conv1.6")
    else:
        yield weights.conv("conv1", stride=2)
    yield from (weights.batch_norm("bn1"), _RELU, Trained(nets.MaxPool(3, 2, padding=1)))
    for stage in range(1, 5):
        for number, block in enumerate(weights.numbered(f"layer{stage}")):
            stride = 2 if stage > 1 and number == 0 else 1
            yield residual(_branch(weights, block, stride), _shortcut(weights, block, stride))
            yield _RELU
    yield from (Trained(nets.GlobalAveragePool()), weights.dense("fc"))


def _branch(weights: Checkpoint, block: str, stride: int) -> list[Trained]:
    """A basic block strides in its first convolution, and a bottleneck in its second."""
    strides = (1, stride, 1) if weights.has(f"{block}.conv3") else (stride, 1)
    branch, inputs = [], None
    for number, own in enumerate(strides, 1):
        conv, norm = f"{block}.conv{number}", f"{block}.bn{number}"
        branch.append(weights.conv(conv, stride=own, inputs=inputs))
        inputs = weights.channels(norm)
        branch += [weights.batch_norm(norm), _RELU if number < len(strides) else _LINEAR]
    return branch


def _shortcut(weights: Checkpoint, block: str, stride: int) -> list[Trained]:
    module = f"{block}.downsample"
    if weights.has(f"{module}.2"):  # ResNet-D pools, so that its projection reads every pixel
        pools = [Trained(nets.AveragePool(2))] if stride > 1 else []
        return [*pools, weights.conv(f"{module}.1"), weights.batch_norm(f"{module}.2"), _LINEAR]
    if weights.has(module):
        conv = weights.conv(f"{module}.0", stride=stride)
        return [conv, weights.batch_norm(f"{module}.1"), _LINEAR]
    return []
