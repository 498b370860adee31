"""timm's ConvNeXts (Liu et al., 2022)."""

from collections.abc import Iterator

from deepconv import nets
from deepconv.interchange.timm.checkpoint import Checkpoint, Trained, residual

ARCHITECTURES = r"convnext_(atto|femto|pico|nano|tiny|small|base|large|xlarge)"

_LINEAR = Trained(nets.Linear())


def steps(weights: Checkpoint) -> Iterator[Trained]:
    """The layers after the input's normalisation. The weights tell the depths and widths."""
    yield weights.conv("stem.0", stride=4, padded=False)
    yield from (_LINEAR, weights.layer_norm("stem.1"))
    for number, stage in enumerate(weights.numbered("stages")):
        if number:
            yield weights.layer_norm(f"{stage}.downsample.0")
            yield from (weights.conv(f"{stage}.downsample.1", stride=2, padded=False), _LINEAR)
        for block in weights.numbered(f"{stage}.blocks"):
            yield _block(weights, block)
    yield Trained(nets.GlobalAveragePool())
    yield from (weights.layer_norm("head.norm"), weights.dense("head.fc"))


def _block(weights: Checkpoint, block: str) -> Trained:
    depthwise = f"{block}.conv_dw"
    branch = [
        weights.conv(depthwise, inputs=weights.channels(depthwise)),
        _LINEAR,
        weights.layer_norm(f"{block}.norm"),
        weights.conv(f"{block}.mlp.fc1"),
        Trained(nets.ExactGelu()),
        weights.conv(f"{block}.mlp.fc2"),
        _LINEAR,
        weights.layer_scale(block),
    ]
    return residual(branch)
