"""vbdeblur blur"""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import click

from vbdeblur import __version__
from vbdeblur.cli import options
from vbdeblur.cli.messages import say
from vbdeblur.cli.paths import about, check_outputs
from vbdeblur.core.axes import parse_axes
from vbdeblur.files.formats import output_format


@click.command("blur")
@click.argument("source", metavar="INPUT", type=options.PATH)
@click.option("--psf", "psfs", type=options.Spec(), multiple=True, required=True, help="Repeat it for one per channel.")
@click.option("-o", "--output", type=options.PATH, required=True, help="The file to write.")
@click.option("--noise", type=float, default=0.0, help="Add Gaussian noise of this deviation, in the input's units.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For the noise.")
@click.option("--float", "as_float", is_flag=True, help="Write float32, neither rounded nor clipped.")
@options.axes
@options.hdu
@options.overwrite
@options.quiet
@options.tracebacks
def command(
    source: Path,
    psfs: tuple[str, ...],
    output: Path,
    noise: float,
    seed: int,
    as_float: bool,
    axes: str | None,
    hdu: str | None,
    overwrite: bool,
    quiet: bool,
) -> None:
    """Blur a sharp image, to make a test case of the same size. Past its edges, the scene is its mirror image.

    \b
    vbdeblur blur sharp.png --psf motion:15,30 --noise 2 -o blurred.png
    """
    output_format(output)
    check_outputs([output], [source, *psfs], overwrite)

    from vbdeblur.bench.blurring import blur_image
    from vbdeblur.core.arrays import whole
    from vbdeblur.files.psf import Setting, load_psfs
    from vbdeblur.files.reading import open_picture
    from vbdeblur.files.writing import check_holds, clipping_warnings, fit_values, write_picture
    from vbdeblur.optics.simulate import check_noise
    from vbdeblur.pipeline.unused import unused

    check_noise(noise)
    with about(source):
        picture = open_picture(source, axes=axes and parse_axes(axes), hdu=hdu)
        loaded = load_psfs(psfs, Setting.of(picture))
        blank = picture.blank(whole(picture.pixels.shape), as_float)
        check_holds(output, blank)
        blurred = blur_image(picture.image(), loaded, noise, seed)
    pixels, clipped = fit_values(blurred, blank)
    record = {"content": "blurred", "source": source.name, "psf": " ".join(map(os.path.basename, psfs))}
    record |= {name: value for name, value in (("axes", axes), ("hdu", hdu)) if value}
    write_picture(
        output, replace(blank, pixels=pixels, record=record | {"noise": noise, "seed": seed, "version": __version__})
    )
    if not quiet:
        for note in (
            *(notice for psf in loaded for notice in psf.notices),
            *picture.notices,
            *clipping_warnings(clipped),
            *[unused("--seed", "there is no --noise to draw")] * bool(seed and not noise),
        ):
            say(f"warning: {note}")
        say(f"wrote {output}")
