#!/usr/bin/env python3
"""Times eager PyTorch on four of the benchmark graphs, as the peer for a GPU.

Each model has the layers, sizes and optimizer of the workload with its name. As in a session's run, a step copies its
inputs from the host and its result back.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

Step = Callable[[], Tensor]


def conv_norm(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, shortcut: nn.Module, *layers: nn.Module) -> None:
        super().__init__()
        self.shortcut, self.layers = shortcut, nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.layers(x) + self.shortcut(x))


def classifier(layers: list[nn.Module], channels: int, classes: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


def inference(model: nn.Module, x: Tensor, device: torch.device) -> Step:
    model.to(device).eval()

    def step() -> Tensor:
        with torch.inference_mode():
            return model(x.to(device)).cpu()

    return step


def training(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor, labels: Tensor) -> Step:
    device = next(model.parameters()).device

    def step() -> Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = functional.cross_entropy(model(x.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        return loss.detach().cpu()

    return step


def resnet50(device: torch.device) -> Step:
    layers = [conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    width = 64
    for channels, repeats in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(repeats):
            stride = 2 if block == 0 and channels > 64 else 1
            shortcut = nn.Identity() if block else conv_norm(width, 4 * channels, 1, stride)
            narrow = [conv_norm(width, channels, 1), nn.ReLU(), conv_norm(channels, channels, 3, stride), nn.ReLU()]
            layers.append(Residual(shortcut, *narrow, conv_norm(channels, 4 * channels, 1)))
            width = 4 * channels
    return inference(classifier(layers, width, 1000), torch.randn(1, 3, 224, 224), device)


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


def bert(device: torch.device) -> Step:
    model = nn.Sequential(nn.Embedding(8000, 768), nn.LayerNorm(768), *(EncoderLayer(768, 12) for _ in range(4)))
    return inference(model, torch.randint(8000, (128,)), device)


def train_resnet20(device: torch.device) -> Step:
    layers = [conv_norm(3, 16, 3), nn.ReLU()]
    width = 16
    for channels in (16, 16, 16, 32, 32, 32, 64, 64, 64):
        stride = channels // width
        shortcut = nn.Identity() if stride == 1 else nn.Conv2d(width, channels, 1, stride, bias=False)
        layers.append(
            Residual(shortcut, conv_norm(width, channels, 3, stride), nn.ReLU(), conv_norm(channels, channels, 3))
        )
        width = channels
    model = classifier(layers, width, 10).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    return training(model, optimizer, torch.randn(64, 3, 32, 32), torch.randint(10, (64,)))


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


def train_seq2seq(device: torch.device) -> Step:
    model = Translator(units=1024, steps=128).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    return training(model, optimizer, torch.randn(2, 128, 128), torch.randint(128, (2 * 128,)))


def median_seconds(step: Step, seconds: float) -> float:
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
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    print(f"{'workload':28}{'engine':24}{'step ms':>12}")
    for build in (resnet50, bert, train_resnet20, train_seq2seq):
        step = median_seconds(build(options.device), options.seconds)
        print(f"{build.__name__:28}{'PyTorch ' + torch.__version__:24}{step * 1e3:12.4f}", flush=True)


if __name__ == "__main__":
    main()
