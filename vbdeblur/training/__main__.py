"""Refit the two files that ship in the package, from a folder of sharp photographs. It needs 10 GB of memory."""

from __future__ import annotations

from pathlib import Path

import click
import numpy as np

from vbdeblur.core.threads import thread_map, using_cores
from vbdeblur.priors import patch
from vbdeblur.solvers.patch import network
from vbdeblur.training.examples import examples_from
from vbdeblur.training.mixture import fit_mixture
from vbdeblur.training.scenes import Scenes


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--photographs", default=5500, show_default=True, help="Simulated ones, for the network.")
@click.option("--steps", default=32_000, type=click.IntRange(1), show_default=True, help="Of the network's training.")
@click.option("--checkpoint", type=click.Path(path_type=Path), help="Keep PyTorch's weights in this file as it goes.")
def main(folder: Path, photographs: int, steps: int, checkpoint: Path | None) -> None:
    rng = np.random.default_rng(0)
    click.echo("Fitting the mixture", err=True)
    scenes = Scenes(folder, rng)
    prior = fit_mixture(np.stack([scenes.natural(rng, 256, 0.5) for _ in range(400)]), rng)
    np.savez_compressed(patch.FILE, roots=prior.roots.astype(np.float32), weights=prior.weights)
    click.echo("Restoring simulated photographs with it", err=True)
    with using_cores():
        groups = thread_map(lambda seed: examples_from(scenes, seed), range(photographs))
    examples = [example for group in groups for example in group]

    import torch

    from vbdeblur.training.export import export
    from vbdeblur.training.fitting import train
    from vbdeblur.training.network import Round

    torch.set_num_threads(1)  # batches this small gain little from more
    torch.manual_seed(0)
    trained = Round()
    for gain in train(trained, examples, rng, steps):
        click.echo(f"The network gains {gain:.3f} dB on its examples", err=True)
        if checkpoint:
            torch.save(trained.state_dict(), checkpoint)
    export(trained, examples, network.FILE)


if __name__ == "__main__":
    main()
