"""The peer of the training benchmarks: a config's network, augmentation and optimiser, in PyTorch."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fer_jax.models.building import choose_network


class Residual(nn.Module):
    def __init__(self, body: list[nn.Module], shortcut: list[nn.Module]) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), nn.Sequential(*shortcut)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


# Each takes our Flax module, for its settings, and gives the layers before the output layer.


def gap_cnn(ours: Any) -> Iterator[nn.Module]:
    for width in ours.widths:
        yield from [*_conv_relu(width, 3, 1), *_conv_relu(width, 3, 1), nn.MaxPool2d(2)]
    yield from _pooled(ours.dropout)


def lenet(ours: Any) -> Iterator[nn.Module]:
    for width in 6, 16:
        yield from [*_conv_relu(width, 5, 0), nn.MaxPool2d(2)]
    yield from [*_hidden((120, 84)), nn.Dropout(ours.dropout)]


def crop_cnn(ours: Any) -> Iterator[nn.Module]:
    for number, width in enumerate(ours.widths, 1):
        size = 5 if number <= 2 else 3
        yield from [
            *_conv_relu(width, size, size // 2),
            {"average": nn.AvgPool2d, "max": nn.MaxPool2d}[ours.pooling](2),
        ]
    yield from _hidden(ours.hidden)


def fast(ours: Any) -> Iterator[nn.Module]:
    def unit(width: int, *pool: nn.Module) -> list[nn.Module]:
        return [nn.LazyConv2d(width, 3, padding=1, bias=False), *pool, nn.LazyBatchNorm2d(), nn.GELU()]

    yield from unit(ours.stem)
    for width, depth in zip(ours.widths, ours.depths, strict=True):
        yield from unit(width, nn.MaxPool2d(2))
        yield from (Residual(unit(width) + unit(width), []) for _ in range(depth))
    yield from _pooled(ours.dropout)


def resnet(ours: Any) -> Iterator[nn.Module]:
    def conv_norm(width: int, size: int, stride: int) -> list[nn.Module]:
        return [nn.LazyConv2d(width, size, stride, size // 2, bias=False), nn.LazyBatchNorm2d()]

    if ours.bottleneck or ours.drop_path:
        raise NotImplementedError("a ResNet with bottlenecks or stochastic depth has no twin")
    yield from [*conv_norm(ours.widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for _, stage, index in ours.blocks():
        width, stride = ours.widths[stage], 2 if stage > 0 and index == 0 else 1
        body = [*conv_norm(width, 3, stride), nn.ReLU(inplace=True), *conv_norm(width, 3, 1)]
        yield from [Residual(body, conv_norm(width, 1, 2) if stride > 1 else []), nn.ReLU()]
    yield from _pooled(ours.dropout)


def _conv_relu(width: int, size: int, padding: int) -> list[nn.Module]:
    return [nn.LazyConv2d(width, size, padding=padding), nn.ReLU(inplace=True)]


def _hidden(widths: tuple[int, ...]) -> list[nn.Module]:
    return [nn.Flatten(), *(layer for width in widths for layer in (nn.LazyLinear(width), nn.ReLU(inplace=True)))]


def _pooled(dropout: float) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout)]


TWINS = {twin.__name__: twin for twin in (gap_cnn, lenet, crop_cnn, fast, resnet)}


def translate(config: Any, num_classes: int) -> nn.Sequential:
    if config.model.name not in TWINS:
        raise NotImplementedError(f"{config.model.name} has no twin, but these do: {', '.join(TWINS)}")
    layers = TWINS[config.model.name](choose_network(config, num_classes).module)
    return nn.Sequential(*layers, nn.LazyLinear(num_classes))


class Twin:
    """The whole data set stays on the device, and a batch is augmented by one `grid_sample`.

    `compiler` holds the arguments of `torch.compile` for the network.
    """

    def __init__(
        self, config: Any, num_classes: int, *, bfloat16: bool, compiler: dict | None = None, device: str = "cpu"
    ) -> None:
        self.config, self.device, self.bfloat16 = config, device, bfloat16
        self.size = config.model.size or config.data.size
        network = translate(config, num_classes)
        network(torch.zeros(2, config.data.channels, self.size, self.size))  # gives the lazy layers their shapes
        self.network = network.to(device, memory_format=torch.channels_last)
        muon = config.train.optimizer == "muon"
        self.kernels = [p for p in network.parameters() if muon and p.ndim == 4]
        self.momenta = [torch.zeros_like(kernel) for kernel in self.kernels]
        others = [p for p in network.parameters() if not (muon and p.ndim == 4)]
        groups = [
            {"params": [p for p in others if p.ndim == 2], "weight_decay": config.train.dense_l2},
            {"params": [p for p in others if p.ndim != 2]},
        ]
        self.adam = torch.optim.Adam(groups, config.train.learning_rate, fused=True, capturable=device == "cuda")
        self.augment, self.loss, self.muon = self._augment, self._loss, self._muon
        if compiler:
            self.loss = torch.compile(self._loss, **compiler, dynamic=False)
        if compiler and device == "cuda":
            self.augment, self.muon = (torch.compile(part, dynamic=False) for part in (self._augment, self._muon))

    def step(self, images: Tensor, labels: Tensor, micro_batch: int | None = None) -> Tensor:
        """Takes uint8 NHWC images, and returns the last micro-batch's loss."""
        self.network.zero_grad()
        size = micro_batch or len(images)
        for part, part_labels in zip(images.split(size), labels.split(size), strict=True):
            loss = self.loss(self.augment(part), part_labels)
            (loss * (size / len(images))).backward()
        self.adam.step()
        with torch.no_grad():
            self.muon([kernel.grad for kernel in self.kernels])
        return loss.detach()

    @torch.inference_mode()
    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        self.network.eval()
        logits = torch.cat([self._logits(part.permute(0, 3, 1, 2) / 255) for part in images.split(64)])
        self.network.train()
        return (logits.argmax(1) == labels).float().mean().item()

    def _logits(self, pixels: Tensor) -> Tensor:
        with torch.autocast(self.device, torch.bfloat16, self.bfloat16, cache_enabled=False):
            return self.network(((pixels - 0.5) / 0.25).contiguous(memory_format=torch.channels_last)).float()

    def _loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        loss = functools.partial(F.cross_entropy, reduction="none", label_smoothing=self.config.train.label_smoothing)
        if not self.config.augment.mixup:
            return loss(self._logits(pixels), labels).mean()
        shares = self.config.augment.mixup * torch.rand(len(labels), device=self.device) ** 2
        logits = self._logits(pixels.lerp(pixels.flip(0), shares.view(-1, 1, 1, 1)))
        return loss(logits, labels).lerp(loss(logits, labels.flip(0)), shares).mean()

    def _augment(self, images: Tensor) -> Tensor:
        amounts, count = self.config.augment, len(images)
        if amounts.flip == "none" and not any(value for name, value in amounts.items() if name != "flip"):
            return images.permute(0, 3, 1, 2) / 255
        coin, angle, zoom, right, down, contrast, brightness = torch.rand(7, count, device=self.device) * 2 - 1
        cos, sin = (turn(angle * amounts.rotation) / (1 + zoom * amounts.zoom) for turn in (torch.cos, torch.sin))
        rows = [cos * coin.sign(), -sin, 2 * amounts.shift * right, sin * coin.sign(), cos, 2 * amounts.shift * down]
        grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [count, 1, self.size, self.size], align_corners=False)
        pixels = F.grid_sample(images.permute(0, 3, 1, 2) / 255, grid, padding_mode="border", align_corners=False)
        gain, offset = (
            (amounts.contrast * contrast).view(-1, 1, 1, 1),
            (amounts.brightness * brightness).view(-1, 1, 1, 1),
        )
        return pixels + (pixels - 0.5) * gain + offset

    def _muon(self, gradients: list[Tensor]) -> None:
        train = self.config.train
        for kernel, gradient, momentum in zip(self.kernels, gradients, self.momenta, strict=True):
            momentum.mul_(train.momentum).add_(gradient)
            x = (gradient + train.momentum * momentum).reshape(len(kernel), -1)
            x = (x / (x.norm() + 1e-7)).to(torch.bfloat16 if self.bfloat16 else torch.float32)
            for _ in range(3):
                gram = x @ x.T
                x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
            kernel.sub_(x.view(kernel.shape), alpha=train.muon_rate)
            kernel.mul_(len(kernel) ** 0.5 / kernel.norm())
