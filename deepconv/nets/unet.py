"""An encoder and decoder in the notation, which gives logits at every pixel."""

from fractions import Fraction

from deepconv.nets.network import Network, parse

MOST_SHRINKING, MOST_ENLARGING = 16, 4
_WIDTHS = (16, 32, 64, 96, 128, 128)
_SMALLEST_LEVEL = 4


def unet(
    channels: int, outputs: int, *, size: int = 96, levels: int = 3, scale: float = 1
) -> Network:
    """A small U-Net (Ronneberger et al., 2015), whose skip connections add, as residual blocks do.

    Args:
        channels: Of the images.
        outputs: The logits at each pixel.
        size: The height and width of the tiles that it trains on, after scaling. It is rounded up
            to what the pools divide.
        levels: How often the encoder halves the image, from 1 to 5.
        scale: At 0.5 the net works at half the images' resolution, and at 2 at twice. It is rounded
            as `nearest_scale` says. Its input and its output keep the images' own.

    Example:
        >>> unet(3, 2, scale=0.5).output_shape()
        (192, 192, 2)
    """
    if not 1 <= levels < len(_WIDTHS):
        raise ValueError(f"levels must lie from 1 to {len(_WIDTHS) - 1}, got {levels}")
    up, down = nearest_scale(scale).as_integer_ratio()
    unit = 2**levels * up
    side = -(-max(size, _SMALLEST_LEVEL * 2**levels) // unit) * unit * down // up
    width = _WIDTHS[0]
    # A strided convolution, unlike a mean, can keep texture that is finer than its stride.
    first = f"{f'BUP{up}-' * (up > 1)}{width}C{down + 2}s{down}p1b0-BN-RELU"
    last = f"{outputs}C1{f'-BUP{down}' * (down > 1)}{f'-AP{up}' * (up > 1)}"
    body = f"{_block(width)}-{_level(_WIDTHS[: levels + 1])}-{_block(width)}"
    return parse(f"{channels}x{side}x{side}-STD-{first}-{body}-{last}")


def nearest_scale(scale: float) -> Fraction:
    """The whole number, or the reciprocal of one, that is nearest to `scale`."""
    if not 1 / MOST_SHRINKING <= scale <= MOST_ENLARGING:
        raise ValueError(
            f"scale must lie from {1 / MOST_SHRINKING} to {MOST_ENLARGING}, got {scale:g}. It is a"
            " factor on the images' resolution, not a size: 0.5 halves it"
        )
    return Fraction(round(scale)) if scale >= 1 else Fraction(1, round(1 / scale))


def _level(widths: tuple[int, ...]) -> str:
    outer, own, *inner = widths
    below = f"-{_level(widths[1:])}" if inner else ""
    return f"R(MP2-{_block(own)}-{_block(own)}{below}-{_block(outer)}-UP2)"


def _block(width: int) -> str:
    return f"{width}C3p1b0-BN-RELU"
