"""Train the network that `--psf auto` ends with. Make examples from a folder of sharp photographs, then fit them."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from training.__main__ import manifest_option
from training.fusion.examples import example_from
from training.manifest import checked
from training.scenes import Scenes
from vbdeblur.blind.fusion import NETWORK
from vbdeblur.errors import UsageError

REPORT = 250  # steps
VALIDATION = 40  # one example in so many is of the photographs that are held out
FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("photographs", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", type=FOLDER)
@click.option("--count", default=5000, type=click.IntRange(1), show_default=True, help="In all, of about 1 MB each.")
@click.option(
    "--searched",
    default=0.05,
    type=click.FloatRange(0, 1),
    show_default=True,
    help="The share whose PSF the search finds.",
)
@manifest_option
def examples(photographs: Path, folder: Path, count: int, searched: float, manifest: Path) -> None:
    """Add those examples that FOLDER still lacks."""
    try:
        scenes = {held: Scenes(checked(photographs, manifest, held), not held) for held in (False, True)}
    except UsageError as error:
        raise click.UsageError(str(error)) from None
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        held = number % VALIDATION == 1
        if not (path := folder / f"{'held' if held else 'example'}-{number:06}.npz").exists():
            rng = np.random.default_rng(number)
            example_from(scenes[held], rng, rng.random() < searched).save(path)


@main.command()
@click.argument("folder", type=FOLDER)
@click.option(
    "--steps", default=20_000, type=click.IntRange(0), show_default=True, help="In all, of under a second each."
)
@click.option("--rate", type=click.FloatRange(0), help="The learning rate at its highest.")
@click.option("--shipped", is_flag=True, help="Start from the weights in the package.")
def fit(folder: Path, steps: int, rate: float | None, shipped: bool) -> None:
    """Train on the examples in FOLDER, going on from the state that is kept there, and write the network there."""
    import torch

    from training.fusion.export import export, load_weights
    from training.fusion.fitting import LEARNING_RATE, Trainer, validate
    from training.fusion.network import FusionNetwork

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network, state = FusionNetwork(), folder / "state.pt"
    if shipped:
        load_weights(network, NETWORK)
    trainer = Trainer(network)
    if state.exists():
        trainer.load(state)
    for step in trainer.train(sorted(folder.glob("example-*")), steps, rate or LEARNING_RATE):
        if step % REPORT == 0 or step == steps:
            trainer.save(state)
            gain, lead, covered = validate(trainer.averaged, sorted(folder.glob("held-*")))
            click.echo(
                f"{step}: {gain:.2f} dB over the picture, {lead:.2f} over the better input; {covered:.1%} covered"
            )
    export(trainer.averaged, folder / NETWORK.name)


if __name__ == "__main__":
    main()
