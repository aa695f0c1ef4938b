"""Refit the two files that ship in the package. It takes about an hour and a half of one core, and 8 GB."""

from __future__ import annotations

import click
import numpy as np

from vbdeblur.core.threads import thread_map, using_cores
from vbdeblur.priors import patch
from vbdeblur.solvers.patch import network as patch_network
from vbdeblur.training.cameras import photograph_of
from vbdeblur.training.examples import Example
from vbdeblur.training.mixture import fit_mixture
from vbdeblur.training.network import train
from vbdeblur.training.scenes import scene


def _example(seed: int) -> Example:
    rng = np.random.default_rng(seed)
    return Example.of(*photograph_of(scene(rng, 288), rng))


@click.command(help=__doc__)
@click.option("--examples", default=4000, show_default=True, help="Simulated photographs for the network.")
@click.option("--steps", default=26_000, type=click.IntRange(20), show_default=True, help="Of the network's training.")
def main(examples: int, steps: int) -> None:
    rng = np.random.default_rng(0)
    click.echo("Fitting the mixture", err=True)
    prior = fit_mixture(np.stack([scene(rng, 256) for _ in range(200)]), rng)
    np.savez_compressed(patch.FILE, roots=prior.roots.astype(np.float32), weights=prior.weights)
    click.echo("Restoring simulated photographs with it", err=True)
    with using_cores():
        drafts = thread_map(_example, range(examples))
    for gain, weights in train(drafts, rng, steps):
        click.echo(f"The network gains {gain:.2f} dB on its examples", err=True)
        np.savez(patch_network.FILE, allow_pickle=False, **weights)


if __name__ == "__main__":
    main()
