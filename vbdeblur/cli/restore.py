"""vbdeblur restore"""

from __future__ import annotations

import os
from contextlib import closing
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vbdeblur.cli import COMMANDS, FAILED, WRONG_CALL, ListingMethods, messages, options
from vbdeblur.cli.signals import stopping_promptly
from vbdeblur.core.axes import parse_axes
from vbdeblur.core.settings import ENGINES, MAX_SCALE, Keep, Settings, parse_frames
from vbdeblur.errors import UsageError
from vbdeblur.files.formats import ZARR, named_format, output_format

if TYPE_CHECKING:
    from vbdeblur.batch.request import Request

# Where the work is done and where it goes. They change no pixel, and some would give away a place.
UNRECORDED = {"output", "recursive", "overwrite", "skip_existing", "jobs", "memory", "scheduler"}
UNRECORDED |= {"as_json", "quiet", "verbose"}


class RecordingOptions(ListingMethods):
    """Hands the command its options as they were typed, so that a new one is recorded with no code of its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed, _, given = self.make_parser(ctx).parse_args(list(args))
        rest, words = super().parse_args(ctx, args), []
        for option in dict.fromkeys(given):
            if not isinstance(option, click.Option) or option.name in UNRECORDED:
                continue
            value = typed[str(option.name)]
            if option.is_flag:
                words.append((option.opts if value else option.secondary_opts)[-1])
            else:
                words += [word for each in (value if option.multiple else [value]) for word in (option.opts[-1], each)]
        ctx.params["options"] = tuple(words)
        return rest


@click.command("restore", cls=RecordingOptions, short_help=COMMANDS["restore"])
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=options.PATH)
@click.option("--psf", "psfs", type=options.Spec(), multiple=True, help="The blur. Repeat it per channel or shot.")
@click.option(
    "-o", "--output", type=click.Path(readable=False), help="A file, or a folder/. Default: beside the input."
)
@click.option("--method", type=options.Method(), default="vb", show_default=True, help="One of those below.")
@click.option(
    "--weight",
    type=options.Weight(),
    default="auto",
    help="For tikhonov and smooth: a number, or auto (default), risk, evidence, gcv, lcurve or discrepancy.",
)
@click.option("--engine", type=click.Choice(ENGINES), default="auto", help="Factorise exactly, or iterate with FFTs.")
@click.option(
    "--noise",
    type=options.NumberOrFile(),
    help="The noise's standard deviation, if known: a number, or an image of them.",
)
@click.option("--saturation", type=float, metavar="LEVEL", help="Values from here up are only lower bounds.")
@click.option("--strength", type=float, default=1.0, help="Below 1 is gentler, above 1 crisper.")
@click.option(
    "--scale", type=click.IntRange(1, MAX_SCALE), default=1, help="Restore on a grid this many times as fine."
)
@click.option("--subject", type=options.MaskOrRectangle(), help="Only this part is blurred: keep the rest as it is.")
@click.option("--region", type=options.Rectangle(), help="Restore only this part, and estimate an auto PSF from it.")
@options.axes
@options.hdu
@click.option("--frames", metavar="A:B", help="Only these frames of a video or a time series, as a Python slice.")
@click.option("--mask", type=options.PATH, help="An image that is zero where pixels are missing.")
@click.option("--keep-hot-pixels", is_flag=True, help="Do not treat spikes as missing.")
@click.option("--refine-psf", is_flag=True, help="Let the image improve the PSF, and save it as STEM.psf.tif.")
@click.option(
    "--linear-light/--no-linear-light",
    default=None,
    help="Undo the sRGB curve before deblurring, and put it back after. Default: as the file and the data say.",
)
@click.option("--format", "extension", type=options.Extension(), help="Of images with default names, such as jpg.")
@click.option("--float", "as_float", is_flag=True, help="Write float32 in the input's units, unclipped.")
@click.option("--preview", is_flag=True, help="Also write STEM.preview.png: before, after, uncertainty and PSF.")
@click.option(
    "--draws",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Also write N draws from the posterior: STEM.draws.tif.",
)
@click.option(
    "--measure",
    type=options.PATH,
    metavar="LABELS",
    help="Also write STEM.measures.csv: each labelled object's sum, with its error.",
)
@click.option("--no-variance", is_flag=True, help="Skip the variance map.")
@click.option("-r", "--recursive", is_flag=True, help="Look in subfolders too.")
@click.option("--stack", is_flag=True, help="Take each folder for one stack, with a file per plane.")
@click.option("--combine", is_flag=True, help="Make one image from the inputs, or from the frames of a video.")
@click.option("--keep", metavar="N", help="Combine only the sharpest shots: a number, or a share such as 10%.")
@options.overwrite
@click.option("--skip-existing", is_flag=True, help="Pass over inputs whose output exists.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Cores to use. Default: all.")
@click.option("--memory", type=options.Bytes(), help="A budget, such as 1G. Default: 70% of what is free.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option("--seed", type=int, default=0, help="For the methods that draw random numbers.")
@click.option("--sweeps", type=int, metavar="N", help="For the Gibbs samplers: the chain's length.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per input.")
@options.quiet
@click.option("-v", "--verbose", is_flag=True, help="Show the solver's figures, and tracebacks.")
def command(
    inputs: tuple[Path, ...],
    jobs: int | None,
    memory: int | None,
    scheduler: str | None,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    **choices: Any,
) -> None:
    """Deblur each INPUT, a file or a folder, into STEM.restored.png (or its own format) and STEM.variance.tif.

    \b
    SPEC, with lengths in pixels and angles in degrees counter-clockwise:
      auto                       estimate it (or gauss:auto, disk:auto, motion:auto)
      gauss:2, gauss:3,1,30      standard deviation; or long, short, angle
      disk:4                     defocus of this radius
      motion:15,30               length, angle
      box:5, moffat:4,3, airy:3  width; FWHM, beta; radius of the first dark ring
      widefield, confocal        the file's optics; or widefield:na=1.4,wavelength=520,index=1.515
      FILE                       an image, a stack, .npy, FITS or a table of numbers
      FILE.npz                   a sparse matrix that blurs the flattened frame
      none                       leave this channel as it is

    For a photograph the default method chooses vb:patch, a trained network. No other method is trained.
    """
    request = _request(**choices)
    request.check()

    from vbdeblur.batch.outputs import plan_jobs
    from vbdeblur.batch.request import Job, Outcome
    from vbdeblur.batch.runner import run_jobs
    from vbdeblur.files.staging import remove_drafts
    from vbdeblur.pipeline.workers import Threads

    local, planned = Threads.within(jobs, memory), plan_jobs(inputs, request)
    work = [item for item in planned if isinstance(item, Job)]
    settled = [item for item in planned if isinstance(item, Outcome)]
    folders = {path.parent for item in planned for path in item.outputs.values()}
    outcomes = []
    remove_drafts(folders)
    with stopping_promptly(lambda: remove_drafts(folders)), messages.progress_bar(work, quiet) as bar:
        if scheduler:
            from vbdeblur.batch.cluster import run_on_cluster

            running = run_on_cluster(scheduler, work, request, local, bar.advance)
        else:
            running = run_jobs(work, request, local, bar.advance)
        with closing(running):
            for outcome in chain(settled, running):
                outcomes.append(outcome)
                bar.advance(outcome, 1)
                with bar.lifted():
                    messages.describe(outcome, quiet, verbose)
                    if as_json:
                        click.echo(messages.as_json(outcome, request.settings.method, request.psfs))
    remove_drafts(folders)  # those of a worker that died
    messages.sum_up(outcomes, quiet)
    if any(outcome.status == "failed" for outcome in outcomes):
        raise click.exceptions.Exit(WRONG_CALL if all(outcome.wrong_call for outcome in outcomes) else FAILED)


def _request(output: str | None, noise: float | Path | None, no_variance: bool, **choices: Any) -> Request:
    if not choices["psfs"]:
        raise UsageError("say what the blur is, such as --psf gauss:2, or have it estimated with --psf auto")
    if choices["overwrite"] and choices["skip_existing"]:
        raise UsageError("give --overwrite or --skip-existing, not both")
    if output == "":
        raise UsageError("-o is empty: name a file or a folder")
    if choices["extension"] and choices["as_float"] and not output_format(Path("_" + choices["extension"])).floats:
        raise UsageError(f"--format {choices['extension'][1:]} cannot hold the values of --float: try --format tif")
    choices["axes"] = choices["axes"] and parse_axes(choices["axes"])
    for name, parse in (("frames", parse_frames), ("keep", Keep.parse)):
        choices[name] = None if choices[name] is None else parse(choices[name])
    solving = {field.name: choices.pop(field.name) for field in fields(Settings) if field.name in choices}
    settings = Settings(**solving, noise=None if isinstance(noise, Path) else noise, variance=not no_variance)

    from vbdeblur.batch.request import Request

    extension, kind = named_format(Path(output or ""))
    is_folder = not output or (
        kind is not ZARR and (output.endswith(("/", os.sep)) or os.path.isdir(output) or not extension)
    )
    return Request(
        settings=settings,
        output=Path(output) if output else None,
        output_is_folder=is_folder,
        noise=noise if isinstance(noise, Path) else None,
        **choices,
    )
