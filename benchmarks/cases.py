"""What is measured. A new network is one line of `NETS`, and a new scenario one of `scenarios`."""

import dataclasses
import math
import random
from collections.abc import Sequence
from typing import Any

from deepconv import nets
from deepconv.nets.layers import lenet

NETS = {
    "stochastic": "3x32x32-" + "64C5p2-RELU-SP3s2-LRN9-" * 3 + "10N",
    "max": "3x32x32-" + "64C5p2-RELU-MP3s2-LRN9-" * 3 + "10N",
    "mnist": "1x29x29-20C4-MP2-40C5-MP3-150N-10N",
    "cifar-300": "3x32x32-300C3-MP3-300C3-MP2-300C3-MP2-300N-100N-10N",
    "signs": "3x48x48-100C7-MP2-150C4-MP2-250C4-MP2-300N-43N",
    "norb": "6x96x96-300C6s2-MP2-500C4-MP4-500N-5N",
}
ROWS = {
    NETS["stochastic"]: ("cifar10", "pooling/stochastic"),
    NETS["max"]: ("cifar10", "pooling/max"),
    NETS["mnist"]: ("mnist", "columns/original"),
    NETS["cifar-300"]: ("cifar10", "maps/300M-translated"),
    NETS["signs"]: ("traffic_signs", "single/original"),
    NETS["norb"]: ("norb", "preprocessing/translated"),
}
"""The experiment and the row that train a net."""
NAMED_NETS = (
    "lenet5",
    "mlp-1000-500",
    "mlp-2500-2000-1500-1000-500",
    "dropout-mnist",
    "dropconnect-mnist",
    "maxout-mnist",
    "maxout-mnist-conv",
    "chinese",
    "dropout-cifar10",
    "dropconnect-mnist-conv",
    "dropconnect-cifar10",
    "dropconnect-cifar10-local",
    "dropconnect-svhn",
    "maxout-cifar10",
    "maxout-svhn",
    "alexnet",
)


def _resnet18() -> str:
    def block(width: int, halves: bool) -> str:
        stride = "s2" * halves
        shortcut = f"+{width}C1s2b0-BN-LINEAR" * halves
        return f"R({width}C3{stride}p1b0-BN-RELU-{width}C3p1b0-BN-LINEAR{shortcut})-RELU-"

    stages = "".join(block(n, halves=n > 64) + block(n, halves=False) for n in (64, 128, 256, 512))
    return f"3x224x224-64C7s2p3b0-BN-RELU-MP3s2p1-{stages}GAP-1000N"


def _convnext_atto() -> str:
    block = "R({0}C7p3g{0}-LINEAR-LN-{1}C1-ERFGELU-{0}C1-LINEAR-LS)-".format
    stages = "".join(
        f"LN-{width}C2s2-LINEAR-" * (width > 40) + block(width, 4 * width) * depth
        for width, depth in [(40, 2), (80, 2), (160, 6), (320, 2)]
    )
    return f"3x224x224-40C4s4-LINEAR-LN-{stages}GAP-LN-1000N"


TIMM_NETS = {_resnet18(): "resnet18", _convnext_atto(): "convnext_atto"}
"""The nets whose peer is timm's own module, and timm's name for each. They run in float32."""
_MONOTONIC = nets.Tanh, nets.Relu, nets.Sigmoid, nets.Linear
RANDOM_NETS = 4
PRODUCT = "machine/product"
_MEMBRANE_NET = "1x95x95-48C4-MP2-48C5-MP2-48C4-MP2-48C4-MP2-200N-2N"
_LIGHT_NET = "3x32x32-8C5s3-MP2-10N"  # so that the data dominates memory


@dataclasses.dataclass(frozen=True)
class Scale:
    """How much work suits a device.

    Attributes:
        flops: The size of an epoch or of a large prediction, within the limits below.
        steps: The most steps in an epoch.
        large: The fewest and the most images in a large prediction.
        members: The size of an ensemble.
        matrix: The size of the matrices that measure the peak.
        turn_seconds: The length of a timed turn.
    """

    flops: float
    steps: int
    large: tuple[int, int]
    members: int
    matrix: int
    turn_seconds: float


SCALES = {
    "cpu": Scale(3e11, 64, (1024, 8192), 4, 2048, 0.2),
    "gpu": Scale(4e12, 400, (1024, 8192), 25, 8192, 0.06),
}


@dataclasses.dataclass(frozen=True)
class Case:
    """A workload on synthetic images.

    Attributes:
        name: `group/row`.
        work: "train", "predict", "product", "memory" or "startup".
        net: The network, with its input shape.
        batch: Images in a step or in a call; for "product", the size of the matrices.
        members: Networks in the ensemble.
        examples: The size of the training set.
    """

    name: str
    work: str
    net: str = ""
    batch: int = 128
    members: int = 1
    examples: int = 0

    def __str__(self) -> str:
        return f"{self.name:34} {self.members:2} x batch {self.batch:<5} {self.net}"

    @property
    def flops(self) -> int:
        """Operations for one image by the plain definition; training counts as three passes."""
        if self.work == "product":
            return 2 * self.batch**3
        passes = {"train": 3, "predict": self.members}.get(self.work, 0)
        return passes and 2 * passes * nets.parse(self.net).multiplications()

    def plain(self) -> dict[str, Any]:
        """The case as JSON data, so that a peer's process need not import deepconv."""
        fields = {name: value for name, value in vars(self).items() if name != "name"}
        if not self.net:
            return fields
        net = nets.parse(self.net)
        shape = net.stages()[0].input_shape
        timm = {"kind": "Timm", "architecture": TIMM_NETS.get(self.net), "monotonic": False}
        layers = [timm | {"changed": []}] if self.net in TIMM_NETS else describe(net.steps, shape)
        return fields | {"shape": shape, "classes": net.output_shape()[0], "layers": layers}


@dataclasses.dataclass(frozen=True)
class Scenario:
    """A whole job, with peers of its own.

    Attributes:
        name: `group/row`.
        work: Its function in `benchmarks.scenarios`, as "module:function".
        options: That function's arguments. The defaults give the manual's figures.
    """

    name: str
    work: str
    options: dict[str, int | str]

    def __str__(self) -> str:
        return f"{self.name:34} " + " ".join(f"{k}={v}" for k, v in self.options.items())


def describe(layers: Sequence[nets.Layer], shape: nets.Shape) -> list[dict[str, Any]]:
    """Each layer's class name, input shape and fields, and which of those are not the default."""
    described = []
    for layer in layers:
        fields = {"kind": type(layer).__name__, "shape": shape, **vars(layer)}
        fields["changed"] = [
            field.name
            for field in dataclasses.fields(layer)
            if field.default is not dataclasses.MISSING and fields[field.name] != field.default
        ]
        if isinstance(layer, nets.Residual):
            fields["layers"] = describe(layer.steps, shape)
            fields["shortcut"] = [*map(str, layer.shortcut)]
        if isinstance(layer, nets.Pool):
            fields["stride"] = layer.step
        if isinstance(layer, nets.TableConv):
            fields["table"] = lenet.TABLE.tolist()
        if isinstance(layer, nets.Rbf):
            fields["codes"] = lenet.CODES.tolist()
        described.append(fields | {"monotonic": type(layer) in _MONOTONIC})
        shape = layer.output_shape(shape)
    return described


def catalogue(device: str, seed: int) -> list[Case]:
    """Every case on synthetic images, most important first."""
    scale = SCALES[device]

    def train(name: str, net: str, batch: int = 128, members: int = 1, fewest: int = 3) -> Case:
        case = Case(name, "train", net, batch, members)
        steps = math.ceil(scale.flops / (case.flops * batch * members))
        steps = min(scale.steps, max(fewest, steps))
        return dataclasses.replace(case, examples=steps * batch)

    def predict(name: str, net: str, members: int = 1) -> Case:
        case = Case(name, "predict", net, members=members)
        count = 2 ** int(math.log2(max(1, scale.flops / case.flops)))
        return dataclasses.replace(case, batch=min(max(count, scale.large[0]), scale.large[1]))

    drawn = {f"random-{seed}-{number}": draw(seed, number) for number in range(RANDOM_NETS)}
    return [
        Case(PRODUCT, "product", batch=scale.matrix),
        *(train(f"train/{name}", net) for name, net in NETS.items()),
        train("committee/train", NETS["mnist"], members=scale.members),
        *(train(f"train/{name}", net, batch) for name, (net, batch) in drawn.items()),
        *(predict(f"predict/{name}", net) for name, net in NETS.items()),
        predict("committee/predict", NETS["mnist"], scale.members),
        *(Case(f"predict-one/{name}", "predict", net, batch=1) for name, net in NETS.items()),
        *(train(f"fine-tune/{name}", net, 32) for net, name in TIMM_NETS.items()),
        *(Case(f"predict-224/{name}", "predict", net, 64) for net, name in TIMM_NETS.items()),
        *(predict(f"predict/{name}", net) for name, (net, _) in drawn.items()),
        *(Case(f"predict-one/{name}", "predict", net, 1) for name, (net, _) in drawn.items()),
        *(train(f"named/{name}", nets.NAMED[name], fewest=8) for name in NAMED_NETS),
        Case("memory/1x", "memory", _LIGHT_NET, examples=12_800),
        Case("memory/10x", "memory", _LIGHT_NET, examples=128_000),
        Case("startup/commands", "startup"),
    ]


def scenarios(device: str) -> list[Scenario]:
    """Those whose PyTorch peer runs only on a CPU are not offered on a GPU."""

    def case(name: str, work: str, **options: int | str) -> Scenario:
        return Scenario(name, work, options)

    on_a_cpu = [
        case("scanning/speed", "scanning:speed", net=_MEMBRANE_NET, size=512),
        case("scanning/unet-isbi2012", "scanning:unet", data="isbi2012", seconds=300),
        case("scanning/unet-nuclei", "scanning:unet", data="nuclei", seconds=300),
        case("stardist/nuclei", "scanning:stardist", data="nuclei", seconds=560, python="python3"),
        case("own-images/label", "own_images:label", data="cifar10", images=10_000),
        case("own-images/digits", "own_images:train", data="mnist", images=1000, seeds=1),
        case("own-images/cifar10", "own_images:train", data="cifar10", seeds=1),
        *(
            case(f"own-images/{name}", "own_images:train", data=f"{name}_sample", seeds=1)
            for name in ("gtsrb", "svhn", "casia")
        ),
    ]
    return on_a_cpu * (device == "cpu") + [
        case("scanning/memory", "scanning:memory", net=_MEMBRANE_NET, size=8192),
        case("own-images/start", "own_images:start", data="cifar10", rounds=5),
        case("loading/png", "loading:png_files", data="cifar10", photographs=1024, rounds=2),
        case("preprocessing/steps", "preprocessing:steps", data="gtsrb", images=39_209),
        case("dropconnect/layer", "dropconnect:layer", batch=128, units=800),
        case("methods/cost", "methods:cost", net=NETS["stochastic"], batch=128, rounds=60),
        case("own-layer/pool", "own_layer:pool", steps=5),
        *(
            case(f"copies/{name}", "copies:accuracy", data=name, images=500)
            for name in ("mnist", "gtsrb", "cifar10")
        ),
        case("copies/speed", "copies:speed", data="cifar10"),
        case("characters/memory", "characters:memory", writers=267, steps=5),
        case("alexnet/fit", "alexnet:fit", data="cifar10", images=200, batch=50, epochs=100),
        case("alexnet/stream", "alexnet:stream", data="cifar10", images=200, batch=50, steps=32),
        case("airbench/94", "airbench:cifar10_to_94", data="cifar10", runs=10, airbench_log=""),
    ]


def draw(seed: int, number: int) -> tuple[str, int]:
    """A network and a batch size that nobody has tuned for."""
    rng = random.Random(f"{seed}-{number}")
    size, channels = rng.randint(24, 56), rng.randint(12, 48)
    relu = rng.random() < 0.6
    pool = rng.choice(["MP2", "MP3s2", "AP2", "SP3s2" if relu else "MP2"])
    tokens = [f"{rng.choice([1, 3])}x{size}x{size}"]
    for _ in range(rng.randint(2, 3)):
        kernel = rng.randint(3, 6)
        padding = kernel // 2 if size < 2 * kernel + 4 else rng.choice([0, kernel // 2])
        tokens += [f"{channels}C{kernel}p{padding}", *["RELU"] * relu, pool]
        size, channels = (size + 2 * padding - kernel + 1) // 2, int(channels * rng.uniform(1, 2.2))
    tokens += [f"{rng.randint(50, 400)}N", *["RELU"] * relu, f"{rng.randint(2, 60)}N"]
    return str(nets.parse("-".join(tokens))), rng.randint(24, 256)
