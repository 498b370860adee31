"""PyTorch as an expert writes it. On a GPU, each step or call is one CUDA graph."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.sides.job import LEARNING_RATE, MOMENTUM, Job, Spec, repeating
from benchmarks.sides.pytorch.layers import build, side_by_side


def start(spec: Spec) -> str:
    """Opens the device, and names it."""
    torch.manual_seed(0)
    if spec.device == "cpu":
        torch.set_flush_denormal(True)  # as XLA does
        return "cpu"
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
    torch.zeros(1, device="cuda")
    return torch.cuda.get_device_name()


def used_cache() -> bool:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters["inductor"]["fxgraph_cache_hit"])


def device_peak() -> int:
    return torch.cuda.max_memory_allocated()


def train(spec: Spec) -> Job:
    device, dtype = _device(spec), getattr(torch, spec.variant.precision)
    nets, width = _nets(spec)
    images = torch.from_numpy(spec.images(spec.examples)).to(device)
    labels = torch.from_numpy(spec.labels()).long().to(device)
    batches = torch.from_numpy(spec.batches()).to(device).unflatten(2, (len(nets), width))
    batches = batches.transpose(1, 2).flatten(2).contiguous()  # (steps, nets, batch * width)
    row = torch.zeros(1, dtype=torch.long, device=device)
    optimizer = torch.optim.SGD(nets.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    each_net, mixed = _spreader(spec, len(nets)), dtype != torch.float32

    @_compiler(spec)
    def loss(net: nn.Module, raw: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=mixed, cache_enabled=False):
            logits = net(side_by_side(raw.unflatten(0, (-1, width)), dtype))
        mean = F.cross_entropy(logits.reshape(len(targets), -1).float(), targets)
        return mean * width if width > 1 else mean

    def step() -> None:
        chosen = batches.index_select(0, row).flatten()
        raw = images.index_select(0, chosen).chunk(len(nets))
        targets = labels.index_select(0, chosen).chunk(len(nets))
        row.add_(1).remainder_(len(batches))
        optimizer.zero_grad(set_to_none=True)
        each_net(lambda n: loss(nets[n], raw[n], targets[n]).backward())
        optimizer.step()

    return _on_device(spec, spec.batch * spec.members, step)


def predict(spec: Spec) -> Job:
    device, dtype = _device(spec), getattr(torch, spec.variant.precision)
    nets, width = _nets(spec)
    nets.to(dtype).eval().requires_grad_(False)
    torch.set_grad_enabled(False)
    if spec.variant.compiled:
        from torch._inductor import config

        config.freezing = len(nets) == 1  # packs the weights, but compiles anew for each net
    microbatches = torch.from_numpy(spec.images(spec.batch)).split(spec.variant.piece)
    each_net = _spreader(spec, len(nets))

    @_compiler(spec)
    def one_net(net: nn.Module, raw: Tensor) -> Tensor:
        logits = net(side_by_side(raw[:, None].expand(-1, width, -1, -1, -1), dtype)).float()
        return (
            logits.unflatten(1, (width, -1)).softmax(2).mean(1) if width > 1 else logits.softmax(1)
        )

    def probabilities(raw: Tensor) -> Tensor:
        members = each_net(lambda n: one_net(nets[n], raw))
        return members[0] if len(members) == 1 else torch.stack(members).mean(0)

    if device == "cpu":
        return repeating(
            spec.batch,
            lambda: torch.cat([*map(probabilities, microbatches)]).numpy(),
            warm_up=lambda: [
                *map(probabilities, (microbatches[0], microbatches[-1]))
            ],  # every shape
        )

    # Pinned buffers let the host stage one microbatch while the GPU works on the one before.
    raw = microbatches[0].to(device)
    replay = _graphed(lambda: probabilities(raw))
    staged = [torch.empty_like(microbatch).pin_memory() for microbatch in microbatches]
    answers = torch.empty(spec.batch, spec.classes).pin_memory()
    transfers = list(zip(microbatches, staged, answers.split(spec.variant.piece), strict=True))

    def once() -> Any:
        for microbatch, stage, answer in transfers:
            raw.copy_(stage.copy_(microbatch), non_blocking=True)
            answer.copy_(replay(), non_blocking=True)
        torch.cuda.synchronize()
        return answers.numpy()

    return repeating(spec.batch, once)


def product(spec: Spec) -> Job:
    dtype = getattr(torch, spec.variant.precision)
    x = torch.randn(spec.batch, spec.batch, device=_device(spec), dtype=dtype)
    result = torch.empty_like(x)
    return _on_device(spec, 1, lambda: torch.mm(x, x, out=result))


def _device(spec: Spec) -> str:
    return "cuda" if spec.device == "gpu" else "cpu"


def _nets(spec: Spec) -> tuple[nn.ModuleList, int]:
    """The modules, and how many members each of them holds."""
    width = spec.members if spec.variant.layout == "grouped" else 1
    nets = nn.ModuleList(build(spec.layers, width) for _ in range(spec.members // width))
    return nets.to(_device(spec)), width


def _compiler(spec: Spec) -> Callable[[Any], Any]:
    return torch.compile(dynamic=False) if spec.variant.compiled else lambda function: function


def _spreader(spec: Spec, count: int) -> Callable[[Callable[[int], Any]], list[Any]]:
    """Calls a function for each net's number: in turn, or each on a CUDA stream of its own."""
    if spec.variant.layout != "streams":
        return lambda function: [function(number) for number in range(count)]
    # Streams come from a pool of 32, in rotation, so up to 31 differ from the capturing one.
    streams = [torch.cuda.Stream() for _ in range(count)]

    def fork_and_join(function: Callable[[int], Any]) -> list[Any]:
        main, results = torch.cuda.current_stream(), []
        for number, stream in enumerate(streams):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                results.append(function(number))
        for stream in streams:
            main.wait_stream(stream)
        return results

    return fork_and_join


def _on_device(spec: Spec, images: int, once: Callable[[], Any]) -> Job:
    if spec.device == "gpu":
        return repeating(images, _graphed(once), lambda _: torch.cuda.synchronize())
    return repeating(images, once)


def _graphed(function: Callable[[], Any]) -> Callable[[], Any]:
    """`function` as a CUDA graph, whose inputs and result stay at fixed addresses."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):  # compiles, tunes cuDNN and creates the optimiser's state
            function()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()  # cuDNN's trials are not the step's memory
    with torch.cuda.graph(graph, stream=stream):
        result = function()

    # The graph holds bare addresses, so the tensors in the function's closure must stay alive.
    def replay(_owner: Any = function) -> Any:
        graph.replay()
        return result

    replay()
    torch.cuda.synchronize()
    return replay
