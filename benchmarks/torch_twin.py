"""The peer of the training benchmarks: a config's network, augmentation and optimiser, in PyTorch."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fer_jax import models
from fer_jax.config import network_options
from fer_jax.models import layers as ours


class Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module, relu: bool) -> None:
        super().__init__()
        self.body, self.shortcut, self.relu = body, shortcut, relu

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x) + self.shortcut(x)
        return F.relu(y) if self.relu else y


def translate(outline: list[Any]) -> nn.Sequential:
    activations = {"relu": lambda: nn.ReLU(inplace=True), "gelu": nn.GELU}
    stack = nn.Sequential()
    for layer in outline:
        match layer:
            case ours.Conv():
                padding = layer.size // 2 if layer.padding is None else layer.padding
                stack.append(nn.LazyConv2d(layer.features, layer.size, layer.stride, padding, bias=layer.use_bias))
            case ours.Dense():
                stack.append(nn.LazyLinear(layer.features))
            case ours.BatchNorm():
                stack.append(nn.LazyBatchNorm2d())
            case ours.MaxPool():
                stack.append(nn.MaxPool2d(layer.size, layer.stride, layer.padding[0]))
            case ours.AveragePool():
                stack.append(nn.AvgPool2d(2))
            case ours.GlobalAveragePool():
                stack.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten()])
            case ours.Flatten():
                stack.append(nn.Flatten())
            case ours.Dropout():
                stack.append(nn.Dropout(layer.rate))
            case ours.Residual():
                stack.append(Residual(translate(layer.body), translate(layer.shortcut), layer.relu))
                continue
            case _:
                raise NotImplementedError(f"{layer} has no twin")
        if name := "relu" if getattr(layer, "relu", False) else getattr(layer, "activation", None):
            stack.append(activations[name]())
    return stack


class Twin:
    """The whole data set stays on the device, and a batch is augmented by one `grid_sample`."""

    def __init__(
        self, config: Any, num_classes: int, *, bfloat16: bool, compiler: str | None = None, device: str = "cpu"
    ) -> None:
        self.config, self.device, self.bfloat16 = config, device, bfloat16
        self.size = config.model.size or config.data.size
        network = translate(models.build(config.model.name, num_classes, network_options(config)).outline())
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
            self.loss = torch.compile(self._loss, backend=compiler, dynamic=False)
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
