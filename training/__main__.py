"""Train and score the network of `vb:patch`. See docs/training.md."""

from __future__ import annotations

import csv
import shutil
import sys
from pathlib import Path

import click
import numpy as np

from training.manifest import MANIFEST, Entry, checked, pictures_in, sha256_of
from vbdeblur.errors import UsageError
from vbdeblur.solvers.unrolled.network import FOLDER, STAGES

# The export's rounding may move the mean by this share of its error, and the variance's logarithm by this much.
MOST_DISAGREEMENT = 0.25, 0.25
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
manifest_option = click.option(
    "--manifest", default=MANIFEST, type=click.Path(exists=True, dir_okay=False, path_type=Path), help="Of FOLDER."
)
seed_option = click.option("--seed", default=0, type=click.IntRange(0), help="Of the examples, and of all else.")


@click.group(help=__doc__, context_settings={"show_default": True})
def main() -> None:
    pass


@main.command()
@click.argument("kind", type=click.Choice(list(STAGES)))
@click.argument("folder", type=EXISTING_FOLDER, required=False)
@click.option("--steps", required=True, type=click.IntRange(0), help="0 only exports.")
@click.option(
    "--start", default=FOLDER, type=click.Path(exists=True, path_type=Path), help="ONNX files' folder, or a .pt."
)
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option("--rate", default=1e-4, type=click.FloatRange(0), help="The highest learning rate.")
@click.option("--batch", default=4, type=click.IntRange(1), help="Examples in a step.")
@click.option("--uses", default=2, type=click.IntRange(1), help="Of each example, on average.")
@click.option("--examples", default=64, type=click.IntRange(1), help="Held at once, 4 MB each.")
@click.option("--workers", default=0, type=click.IntRange(0), help="Other processes, which simulate.")
@click.option("-o", "--output", default="build/trained", type=click.Path(file_okay=False, path_type=Path))
@manifest_option
@seed_option
def train(
    kind: str,
    folder: Path | None,
    steps: int,
    start: Path,
    from_scratch: bool,
    rate: float,
    batch: int,
    uses: int,
    examples: int,
    workers: int,
    output: Path,
    manifest: Path,
    seed: int,
) -> None:
    """Train, export, and check the export. With no FOLDER, the photographs are scikit-image's."""
    if output.resolve() == FOLDER.resolve():
        raise click.UsageError("that would overwrite the shipped weights: score the new ones first, then copy them")
    pictures = _checked(folder, manifest, False) if folder else []

    import torch

    from training import fitting
    from training.export import export, sample
    from training.pool import Examples, Pool
    from training.weights import disagreement, load_stages

    torch.manual_seed(seed)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    stages = load_stages(kind, None if from_scratch else start)
    output.mkdir(parents=True, exist_ok=True)
    if steps:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        pool = Pool(Examples(pictures, kind, seed), batch, uses, examples, workers, device)
        for done, gain in fitting.train(stages, pool, kind == "chroma", steps, rate):
            click.echo(f"{gain:.3f} dB over the Wiener filter, after {done} steps on {pool.count} examples", err=True)
            torch.save(stages.state_dict(), output / f"{kind}.pt")
    calibrating, checking = sample(pictures, kind, seed)
    export(stages, kind, calibrating, output)
    for path in FOLDER.glob("*.onnx"):  # the other kind's, so that the set is whole
        if not (output / path.name).exists():
            shutil.copyfile(path, output / path.name)
    mean, variance = found = disagreement(stages, output, kind, checking)
    click.echo(
        f"The export differs from PyTorch by {mean:.0%} of the mean's error, and {variance:.0%} in the variance."
    )
    if not np.less(found, MOST_DISAGREEMENT).all():
        raise click.ClickException("that is more than rounding to 8 bits explains")


@main.command()
@click.argument("weights", type=EXISTING_FOLDER)
@click.argument("folder", type=EXISTING_FOLDER)
@click.option("--cases", default=40, type=click.IntRange(1), help="Of each kind of scene.")
@manifest_option
@seed_option
def score(weights: Path, folder: Path, cases: int, manifest: Path, seed: int) -> None:
    """Compare WEIGHTS, a folder of ONNX files, with the shipped ones on FOLDER's held-out pictures."""
    from training import scoring

    if missing := sorted(path.name for path in FOLDER.glob("*.onnx") if not (weights / path.name).exists()):
        raise click.ClickException(f"'{weights}' lacks {', '.join(missing)}")
    if not (pictures := _checked(folder, manifest, True)):
        raise click.ClickException(f"no picture of '{manifest}' is held out")
    scored = [
        (name, [scoring.score(shot, each) for each in (FOLDER, weights)])
        for name, shot in scoring.cases(pictures, cases, seed)
    ]
    names, scores = zip(*scored, strict=True)
    click.echo("\n".join(scoring.table(names, np.array(scores))))


@main.command("list")
@click.argument("folder", type=EXISTING_FOLDER)
def list_pictures(folder: Path) -> None:
    """Print a manifest of FOLDER. Then fill in its sources and licences, and hold some pictures out."""
    entries = (Entry(path.name, "training", "", "", sha256_of(path)) for path in pictures_in(folder))
    csv.writer(sys.stdout, lineterminator="\n").writerows([Entry._fields, *entries])


def _checked(folder: Path, manifest: Path, held_out: bool) -> list[Path]:
    try:
        return checked(folder, manifest, held_out)
    except UsageError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
