"""The published networks, by name."""

from deepconv.nets.network import Network, parse

_MLP_WIDTHS = (2500, 2000, 1500, 1000, 500)
_NORM = "LRN9a0.000111"  # cuda-convnet divides its 0.001 by the 9 channels
_CUDA_CONVNET = f"64C5p2-RELU-MP3s2-{_NORM}-64C5p2-RELU-{_NORM}-MP3s2-64L3p1-RELU-32L3p1-RELU"

NAMED = {
    # LeCun, Bottou, Bengio and Haffner (1998).
    "lenet5": "1x32x32-6C5-SS2-16T5-SS2-120C5-84N-RBF",
    # Cireşan, Meier, Gambardella and Schmidhuber (2010).
    **{
        "mlp-" + "-".join(map(str, widths)): f"1x29x29-{''.join(f'{n}N-' for n in widths)}10N"
        for widths in (_MLP_WIDTHS[-depth:] for depth in range(2, 6))
    },
    "mlp-9x1000": f"1x29x29-{'1000N-' * 9}10N",
    # Cireşan, Meier and Schmidhuber (2012).
    "chinese": "1x48x48-100C3-MP2-200C2-MP2-300C2-MP2-400C2-MP2-500N-3755N",
    # Hinton, Srivastava, Krizhevsky, Sutskever and Salakhutdinov (2012).
    "dropout-mnist": "1x28x28-D0.2-800N-RELU-D0.5-800N-RELU-D0.5-10N",
    "dropout-cifar10": (
        "3x32x32-64C5p2-RELU-MP3s2-LRN9-64C5p2-RELU-AP3s2-LRN9-64C5p2-RELU-AP3s2"
        "-16L3p1-RELU-D0.5-10N"
    ),
    # Wan, Zeiler, Zhang, LeCun and Fergus (2013).
    "dropconnect-mnist": "1x28x28-800DC0.5-RELU-800DC0.5-RELU-10N",
    "dropconnect-mnist-conv": "1x28x28-32C5p2-RELU-MP3s2-64C5p2-RELU-MP3s2-150DC0.5-RELU-10N",
    "dropconnect-cifar10": (
        "3x32x32-32C5p2-RELU-MP3s2-32C5p2-RELU-AP3s2-64C5p2-RELU-AP3s2-64DC0.5-RELU-10N"
    ),
    "dropconnect-cifar10-local": f"3x24x24-{_CUDA_CONVNET}-128DC0.5-RELU-10N",
    "dropconnect-svhn": f"3x28x28-{_CUDA_CONVNET}-512DC0.5-RELU-10N",
    # Goodfellow, Warde-Farley, Mirza, Courville and Bengio (2013).
    "maxout-mnist": "1x28x28-D0.2-1200N-MO5-D0.5-1200N-MO5-D0.5-10N",
    "maxout-mnist-conv": (
        "1x28x28-D0.2-96C8-MO2-MP4s2-D0.5-96C8p3-MO2-MP4s2-D0.5-96C5p3-MO4-MP2-D0.5-10N"
    ),
    "maxout-cifar10": (
        "3x32x32-ZCA-D0.2-192C8p4-MO2-MP4s2-D0.5-384C8p3-MO2-MP4s2-D0.5-384C5p3-MO2-MP2"
        "-D0.5-2500N-MO5-D0.5-10N"
    ),
    "maxout-svhn": (
        "3x32x32-D0.2-128C5p4-MO2-MP3s2-D0.5-256C5p3-MO2-MP3s2-D0.5-256C5p3-MO2-MP3s2"
        "-D0.5-2000N-MO5-D0.5-10N"
    ),
    # Krizhevsky, Sutskever and Hinton (2012).
    "alexnet": (
        "3x224x224-96C11s4p2-RELU-LRN5a0.0001k2-MP3s2-256C5p2g2-RELU-LRN5a0.0001k2-MP3s2"
        "-384C3p1-RELU-384C3p1g2-RELU-256C3p1g2-RELU-MP3s2-4096N-RELU-D0.5-4096N-RELU-D0.5-1000N"
    ),
}
"""Each name's notation."""


def named(name: str) -> Network:
    """A published network, such as "lenet5" or "alexnet". `NAMED` lists them.

    Example:
        >>> named("lenet5").parameter_count()
        60000
    """
    if name.lower() not in NAMED:
        raise ValueError(f"no network is named {name!r}. The names are {', '.join(NAMED)}")
    return parse(NAMED[name.lower()])
