"""Train the classifier of `blind.softness`, from a folder of sharp photographs. One core will do."""

from __future__ import annotations

import io
import math
from pathlib import Path

import click
import numpy as np
import onnx
import torch
from PIL import Image
from scipy import ndimage, signal
from torch import Tensor, nn
from torch.nn import functional

from training.export import save_model
from training.scenes import Scenes, log_uniform
from vbdeblur.blind.catalogue import CATALOGUE, ODDS, SHAPES, STEP, Entry
from vbdeblur.blind.softness import CELL, NETWORK
from vbdeblur.core.arrays import Array
from vbdeblur.optics import families

SIDE, MARGIN = 80, 20  # of an example, and of the scene around it
SHOTS = 4  # of each scene
BATCH = 48


class Classifier(nn.Module):
    """From a grey image to each cell's log likelihood of each entry, less that of the training mixture."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for plan in [(2, 24, 6, 2), (24, 32, 3, 1), (32, 48, 4, 2), (48, 48, 3, 1), (48, 64, 2, 2), (64, 64, 3, 1)]:
            layers += [nn.Conv2d(*plan, (plan[2] - 1) // 2, bias=False), nn.BatchNorm2d(plan[1]), nn.ReLU()]
        head = nn.AvgPool2d(2), nn.Conv2d(64, 96, 1), nn.ReLU(), nn.Conv2d(96, len(CATALOGUE), 1)
        self.layers = nn.Sequential(*layers, *head)
        self.log_odds = nn.Buffer(torch.from_numpy(np.log(ODDS)).float()[:, None, None])

    def forward(self, image: Tensor) -> Tensor:
        """The image has one more row and column than its cells cover. Only its local contrast counts."""
        corner = image[..., :-1, :-1]
        gradients = torch.cat([image[..., 1:, :-1] - corner, image[..., :-1, 1:] - corner], 1)
        energy = functional.avg_pool2d(gradients.square().mean(1, keepdim=True), 8)
        energy = functional.avg_pool2d(energy, 3, 1, 1, count_include_pad=False) + 1e-3 * energy.mean((2, 3), True)
        gradients = gradients * functional.interpolate((energy + 1e-12).rsqrt(), scale_factor=8, mode="bilinear")
        with torch.autocast("cpu", enabled=self.training):
            logits = self.layers(gradients.contiguous(memory_format=torch.channels_last))
        return functional.log_softmax(logits.float() + self.log_odds, 1) - self.log_odds


def _kernel(entry: Entry, rng: np.random.Generator) -> Array:
    """Any that is nearer to this entry than to another."""
    size = entry.size * STEP ** rng.uniform(-0.5, 0.5)
    angle = entry.angle + 180 / SHAPES[entry.shape].angles * rng.uniform(-0.5, 0.5)
    if entry.shape == "motion":
        return ndimage.gaussian_filter(np.pad(families.motion(math.sqrt(12) * size, angle), 2), rng.uniform(0, 0.55))
    if entry.shape == "disk":
        return ndimage.gaussian_filter(np.pad(families.disk(2 * size), 2), rng.uniform(0, 0.3 + 0.15 * size))
    short = size * min(SHAPES[entry.shape].aspect + rng.uniform(-0.2, 0.2), 1)
    if entry.shape == "oval" and rng.random() < 0.5:  # a short shake through a soft lens
        line = families.motion(math.sqrt(12 * (size**2 - short**2)), angle)
        return signal.fftconvolve(line, families.disk(2 * short) if rng.random() < 0.5 else families.gauss(short))
    stretch = 1 if entry.shape == "oval" else math.sqrt(size / (short + 1e-9))  # a round one keeps its mean width
    return families.gauss(stretch * size, stretch * short, angle)


def _example(front: Array, back: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A photograph, and each cell's entry. Some show a subject before a background that is blurred otherwise."""
    power = 2.2 if rng.random() < 0.6 else 1.0
    light, entry = front**power, rng.choice(len(ODDS), p=ODDS)
    if rng.random() < 0.2:
        light = light * rng.uniform(1, 1.3) + rng.uniform(0, 4) * (light / (light.max() + 1e-6)) ** 12
    kernel, entries = _kernel(CATALOGUE[entry], rng), np.full((SIDE // CELL,) * 2, entry)

    def blurred(scene: Array, kernel: Array) -> Array:
        return signal.fftconvolve(scene, kernel.astype(np.float32), "same")[MARGIN:-MARGIN, MARGIN:-MARGIN]

    if rng.random() < 0.15:
        cover = (ndimage.zoom(rng.normal(size=(4, 4)), len(front) / 4) > 0).astype(np.float32)
        other = rng.choice(len(ODDS), p=ODDS) * (rng.random() < 0.3 or not entry)
        smear = blurred(cover, kernel)
        frame = blurred(light * cover, kernel) + (1 - smear) * blurred(back**power, _kernel(CATALOGUE[other], rng))
        entries[smear[:-1, :-1].reshape(-1, CELL, SIDE // CELL, CELL).mean((1, 3)) < 0.15] = other
    else:
        frame = blurred(light, kernel)
    return _developed(frame.clip(0), power, rng), entries


def _developed(frame: Array, power: float, rng: np.random.Generator) -> Array:
    noise = log_uniform(rng, 0.001, 0.035) * rng.standard_normal(frame.shape, np.float32)
    if rng.random() < 0.4:  # demosaiced, denoised or resampled
        noise = ndimage.gaussian_filter(noise, rng.uniform(0.4, 1.1))
    tones = (frame + noise * (np.sqrt(frame + 0.003) if power > 1 else 1)).clip(0, 1) ** (1 / power)
    if rng.random() < 0.25:  # softened and sharpened again, which leaves its spread as it was
        width, amount = rng.uniform(0.7, 1.3), rng.uniform(0.2, 0.8)
        tones = ndimage.gaussian_filter(tones, width * amount**0.5)
        tones += amount * (tones - ndimage.gaussian_filter(tones, width))
    stored = (255 * tones).round().clip(0, 255).astype(np.uint8)
    if rng.random() >= 0.5:
        return stored
    file, (top, left) = io.BytesIO(), rng.integers(8, size=2)  # so that JPEG's blocks lie anywhere in a cell
    padded = np.pad(stored, [(top, 0), (left, 0)], "reflect")
    Image.fromarray(padded).save(file, "JPEG", quality=int(rng.integers(68, 98)))
    return np.asarray(Image.open(file))[top:, left:]


def examples(scenes: Scenes, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    images, entries = np.empty((count, 1, SIDE + 1, SIDE + 1), np.uint8), np.empty((count, *(SIDE // CELL,) * 2), int)
    front = scenes.grey(rng, SIDE + 1 + 2 * MARGIN)
    for index in range(count):
        if index % SHOTS == 0:
            front, back = scenes.grey(rng, len(front)), front
        images[index], entries[index] = _example(front, back, rng)
    return torch.from_numpy(images), torch.from_numpy(entries)


def train(network: Classifier, images: Tensor, entries: Tensor, steps: int) -> None:
    """Each batch is flipped or transposed at random, and so are its entries' angles."""
    places = {(e.shape, e.size, round(e.angle, 3)): index for index, e in enumerate(CATALOGUE)}
    mirrored, transposed = (
        torch.tensor(
            [places.get((e.shape, e.size, round((axis - e.angle) % 180, 3)), i) for i, e in enumerate(CATALOGUE)]
        )
        for axis in (0, 90)
    )
    optimiser = torch.optim.AdamW(network.train().parameters(), weight_decay=0.05)
    schedule, total = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1), 0.0
    for step in range(1, steps + 1):
        chosen = torch.randint(len(images), (BATCH,))
        batch, wanted = images[chosen].float(), entries[chosen]
        for axis in (-1, -2):
            if torch.rand(()) < 0.5:
                batch, wanted = batch.flip(axis), mirrored[wanted.flip(axis)]
        if torch.rand(()) < 0.5:
            batch, wanted = batch.mT, transposed[wanted.mT]
        loss = functional.nll_loss(network(batch), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        total += loss.item()
        if step % 1000 == 0:
            click.echo(f"{-total / 1000:.3f} nats a cell, after {step} steps", err=True)
            total = 0.0


def export(network: Classifier, path: Path) -> None:
    cells = {2: CELL * torch.export.Dim("rows") + 1, 3: CELL * torch.export.Dim("columns") + 1}
    example = torch.rand(1, 1, SIDE + 1, SIDE + CELL + 1)
    torch.onnx.export(network.eval(), (example,), path, dynamic_shapes=[cells], external_data=False, verbose=False)
    save_model(onnx.load(path), path)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--examples", "count", default=100_000, type=click.IntRange(1), show_default=True)
@click.option("--steps", default=16_000, type=click.IntRange(20), show_default=True)
@click.option("--output", default=NETWORK, type=click.Path(dir_okay=False, path_type=Path))
def main(folder: Path, count: int, steps: int, output: Path) -> None:
    torch.manual_seed(0)
    network = Classifier()
    train(network, *examples(Scenes(folder), count, np.random.default_rng(0)), steps)
    export(network, output)


if __name__ == "__main__":
    main()
