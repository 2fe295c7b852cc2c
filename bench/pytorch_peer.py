#!/usr/bin/env python3
"""Times PyTorch, eager or compiled, on the benchmark graphs, as the peer for a GPU.

Each model has the layers, sizes and optimizer of the workloads that begin with its name. As in a session's run, a step
copies its inputs from the host and its result back.
"""

import argparse
import json
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[], Tensor]
ADAM = partial(torch.optim.Adam, lr=1e-4, fused=True)


@dataclass
class Workload:
    model: nn.Module
    x: Tensor
    labels: Tensor | None = None  # With none, training takes the squared distance from a constant.
    optimizer: Callable[..., torch.optim.Optimizer] | None = None

    def loss(self, x: Tensor, labels: Tensor | None) -> Tensor:
        y = self.model(x)
        return (y - 0.1).square().mean() if labels is None else functional.cross_entropy(y, labels)

    def step(self, device: torch.device, compiled: bool) -> Step:
        self.model.to(device).train(self.optimizer is not None)
        prepare = partial(torch.compile, mode="reduce-overhead", disable=not compiled)
        if self.optimizer is None:
            forward = prepare(self.model)

            def infer() -> Tensor:
                with torch.inference_mode():
                    return forward(self.x.to(device)).cpu()

            return infer
        optimizer, loss_of = self.optimizer(self.model.parameters()), prepare(self.loss)

        def train() -> Tensor:
            optimizer.zero_grad(set_to_none=True)
            loss = loss_of(self.x.to(device), None if self.labels is None else self.labels.to(device))
            loss.backward()
            optimizer.step()
            return loss.detach().cpu()

        return train


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def perceptron(*widths: int) -> nn.Module:
    layers = [layer for shape in zip(widths, widths[1:], strict=False) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Residual(nn.Module):
    def __init__(self, shortcut: nn.Module, *layers: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.layers = shortcut, nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.layers(x) + self.shortcut(x))


def classifier(layers: list[nn.Module], channels: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def tiny_mlp() -> Workload:
    return Workload(nn.Sequential(perceptron(16, 64, 32, 32, 5), nn.Softmax(1)), torch.randn(1, 16))


class Sequences(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


def lstm() -> Workload:
    return Workload(Sequences(80, 256, 2, batch_first=True), torch.randn(1, 100, 80))


class Skipped(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def mobilenet_v2() -> Workload:
    layers = [conv_norm(3, 32, 3, 2), nn.ReLU6()]
    width = 32
    stages = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for channels, repeats, stride in stages:
        for block in range(repeats):
            wide = width if channels == 16 else 6 * width
            grow = [] if wide == width else [conv_norm(width, wide, 1), nn.ReLU6()]
            rest = [conv_norm(wide, wide, 3, 1 if block else stride, wide), nn.ReLU6(), conv_norm(wide, channels, 1)]
            layers.append((Skipped if block else nn.Sequential)(*grow, *rest))
            width = channels
    layers += [conv_norm(width, 1280, 1), nn.ReLU6()]
    return Workload(classifier(layers, 1280, 1000), torch.randn(1, 3, 224, 224))


def resnet50() -> Workload:
    layers = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    width = 64
    for channels, repeats in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(repeats):
            stride = 2 if block == 0 and channels > 64 else 1
            shortcut = nn.Identity() if block else conv_norm(width, 4 * channels, 1, stride)
            narrow = [conv_norm(width, channels, 1), nn.ReLU(), conv_norm(channels, channels, 3, stride), nn.ReLU()]
            layers.append(Residual(shortcut, *narrow, conv_norm(channels, 4 * channels, 1)))
            width = 4 * channels
    return Workload(classifier(layers, width, 1000), torch.randn(1, 3, 224, 224))


class EncoderLayer(nn.Module):
    """Spelled out, since nn.TransformerEncoderLayer's fused path has no tanh GELU."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (project(x).view(len(x), self.heads, -1).transpose(0, 1) for project in self.projections)
        scores = torch.softmax(q @ k.transpose(1, 2) * q.shape[-1] ** -0.5, -1)
        x = self.first_norm(x + self.merge((scores @ v).transpose(0, 1).flatten(1)))
        return self.second_norm(x + self.mlp(x))


def bert() -> Workload:
    model = nn.Sequential(nn.Embedding(8000, 768), nn.LayerNorm(768), *(EncoderLayer(768, 12) for _ in range(4)))
    return Workload(model, torch.randint(8000, (128,)))


def train_mlp() -> Workload:
    return Workload(perceptron(784, 512, 512, 10), torch.randn(64, 784), torch.randint(10, (64,)), ADAM)


def train_cnn() -> Workload:
    stages = (nn.Sequential(nn.Conv2d(*shape, 5, 1, 2), nn.ReLU(), nn.MaxPool2d(2)) for shape in ((1, 32), (32, 64)))
    model = nn.Sequential(*stages, nn.Flatten(), perceptron(7 * 7 * 64, 1024, 10))
    return Workload(model, torch.randn(64, 1, 28, 28), torch.randint(10, (64,)), ADAM)


def train_resnet20() -> Workload:
    layers = [conv_norm(3, 16, 3), nn.ReLU()]
    width = 16
    for channels in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        stride = channels // width
        shortcut = nn.Identity() if stride == 1 else nn.Conv2d(width, channels, 1, stride, bias=False)
        layers.append(
            Residual(shortcut, conv_norm(width, channels, 3, stride), nn.ReLU(), conv_norm(channels, channels, 3))
        )
        width = channels
    momentum = partial(torch.optim.SGD, lr=0.01, momentum=0.9, fused=True)
    return Workload(classifier(layers, width, 10), torch.randn(64, 3, 32, 32), torch.randint(10, (64,)), momentum)


def train_fan_in() -> Workload:
    model = nn.Sequential(*[nn.Linear(2048, 2048, bias=False), nn.Tanh()] * 64)
    return Workload(model, torch.randn(16, 2048), None, partial(torch.optim.SGD, lr=0.01, fused=True))


class Translator(nn.Module):
    """nn.GRU runs a whole sequence in one call to cuDNN, where the graph has a loop."""

    def __init__(self, units: int, steps: int) -> None:
        super().__init__()
        self.encoder = nn.GRU(128, units, 3, batch_first=True)
        self.mix = nn.Parameter(torch.randn(steps, steps) * steps**-0.5)
        self.decoder = nn.GRU(units, units, 3, batch_first=True)
        self.head = nn.Linear(units, 128)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.decoder(self.mix @ self.encoder(x)[0])[0]).flatten(0, 1)


def train_seq2seq() -> Workload:
    return Workload(Translator(units=1024, steps=128), torch.randn(2, 128, 128), torch.randint(128, (2 * 128,)), ADAM)


INFERENCE = (tiny_mlp, lstm, mobilenet_v2, resnet50, bert)
TRAINING = (train_mlp, train_cnn, train_resnet20, train_fan_in, train_seq2seq)


def median_seconds(step: Step, seconds: float) -> float:
    for _ in range(3):  # The first compiles, and the second records a CUDA graph.
        step()
    samples: list[float] = []
    while sum(samples) < seconds:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=2, help="timed for each workload")
    parser.add_argument("--tf32", action="store_true", help="as sluice's --tf32")
    parser.add_argument("--compiled", action="store_true", help="with torch.compile and its CUDA graphs")
    parser.add_argument("--match", default="", help="only workloads whose name matches this regex")
    parser.add_argument("--against", type=Path, help="what compare.py's --json wrote, with sluice as its first engine")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    ours = json.loads(options.against.read_text()) if options.against else {}
    print(f"PyTorch {torch.__version__}, {'compiled' if options.compiled else 'eager'}, on {options.device}")
    print(f"{'workload':28}{'step ms':>12}  over sluice's")
    for build in INFERENCE + TRAINING:
        if not re.search(options.match, build.__name__):
            continue
        step = median_seconds(build().step(options.device, options.compiled), options.seconds)
        steps = [
            next(iter(engines.values()))["step"]
            for name, engines in ours.items()
            if name.startswith(build.__name__) and engines
        ]
        print(f"{build.__name__:28}{step * 1e3:12.4f}  {' '.join(f'{step / each:.2f}' for each in steps)}", flush=True)


if __name__ == "__main__":
    main()
