"""Train the networks that ship in the package, from a folder of sharp photographs. The defaults suit an 80 GB GPU."""

from __future__ import annotations

from pathlib import Path

import click

from vbdeblur.solvers.unrolled.network import STAGES


@click.command(help=__doc__)
@click.argument("kind", type=click.Choice(list(STAGES)))
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--minutes", default=18.0, type=click.FloatRange(0), show_default=True, help="0 only exports --weights.")
@click.option("--examples", default=12_000, type=click.IntRange(4), show_default=True, help="Held at once, 4 MB each.")
@click.option("--batch", default=24, type=click.IntRange(1), show_default=True)
@click.option("--weights", type=click.Path(dir_okay=False, path_type=Path), help="PyTorch's, to resume from and keep.")
def main(kind: str, folder: Path, minutes: float, examples: int, batch: int, weights: Path | None) -> None:
    import torch

    from training.export import export
    from training.fitting import train
    from training.network import StageNetwork
    from training.pool import Pool

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    stages = torch.nn.ModuleList(StageNetwork(kind == "chroma") for _ in range(STAGES[kind]))
    if weights and weights.exists():
        stages.load_state_dict(torch.load(weights, "cpu"))
    if minutes:
        with Pool(folder, kind, examples, batch, "cuda" if torch.cuda.is_available() else "cpu") as pool:
            for steps, gain in train(stages, pool, kind == "chroma", 60 * minutes):
                click.echo(
                    f"{gain:.3f} dB over the Wiener filter, after {steps} steps on {pool.count} examples", err=True
                )
                if weights:
                    torch.save(stages.state_dict(), weights)
    export(stages, kind, folder)


if __name__ == "__main__":
    main()
