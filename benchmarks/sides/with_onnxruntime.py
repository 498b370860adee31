"""onnxruntime on a CPU, with the file that deepconv exports or with the one that PyTorch does."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.sides.job import Job, Spec, repeating
from deepconv import host


def start(spec: Spec) -> str:
    return "cpu"


def used_cache() -> bool:
    return False


def predict(spec: Spec) -> Job:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = host.core_count()
    microbatches = np.split(spec.images(spec.batch), spec.batch // spec.variant.piece)
    with tempfile.TemporaryDirectory() as folder:
        _EXPORTS[spec.variant.layout](spec, path := Path(folder, "net.onnx"))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return repeating(
        spec.batch,
        lambda: np.concatenate([session.run(None, {"images": raw})[0] for raw in microbatches]),
    )


def _from_deepconv(spec: Spec, path: Path) -> None:
    from benchmarks.sides import with_deepconv

    with_deepconv.predictor(spec).export(path)


def _from_pytorch(spec: Spec, path: Path) -> None:
    import torch

    from benchmarks.sides.pytorch.layers import Apply, build

    scale = Apply(lambda raw: raw.permute(0, 3, 1, 2).float() / 255)
    net = torch.nn.Sequential(scale, build(spec.layers), torch.nn.Softmax(1)).eval()
    raw = torch.from_numpy(spec.images(spec.variant.piece))
    torch.onnx.export(net, (raw,), path, input_names=["images"], dynamo=False)


_EXPORTS = {"from deepconv": _from_deepconv, "from PyTorch": _from_pytorch}
