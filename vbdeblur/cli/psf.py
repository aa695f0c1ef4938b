"""vbdeblur psf"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vbdeblur.cli import options
from vbdeblur.cli.messages import say
from vbdeblur.cli.paths import about, check_outputs
from vbdeblur.core.axes import describe_shape, parse_axes
from vbdeblur.errors import UsageError
from vbdeblur.files.formats import FITS, extension_of, split_hdu
from vbdeblur.optics.specs import is_blind

if TYPE_CHECKING:
    from vbdeblur.core.arrays import Array
    from vbdeblur.files.picture import Picture
    from vbdeblur.files.psf import Setting
    from vbdeblur.optics.psf import PSF

SHADES = " .:-=+*#%@"
MOST_CELLS = 39  # on a side of the sketch
MOST_KERNELS = 3  # likewise, of a field


class FrameSize(options.Value):
    name, expected = "HxW", "a frame's size, such as 64x64, or 16x64x64 for a volume"

    def parse(self, text: str) -> tuple[int, ...]:
        return tuple(int(size) for size in text.lower().split("x"))


@click.command("psf")
@click.argument("spec", type=options.Spec())
@click.option("-o", "--output", type=options.PATH, help="Save it as .tif, .npy, .fits, .png or .csv.")
@click.option(
    "--matrix", type=FrameSize(), help="Save the sparse blur matrix for a frame of this size, to -o FILE.npz."
)
@click.option("--from", "source", type=options.PATH, help="The image to estimate it from, or to take the optics of.")
@options.axes
@options.hdu
@options.overwrite
@options.quiet
@options.tracebacks
def command(
    spec: str,
    output: Path | None,
    matrix: tuple[int, ...] | None,
    source: Path | None,
    axes: str | None,
    hdu: str | None,
    overwrite: bool,
    quiet: bool,
) -> None:
    """Show the PSF that `restore --psf SPEC` would use, save it, or export its matrix.

    \b
    vbdeblur psf motion:15,30 -o motion.tif
    vbdeblur psf auto --from shaken.jpg -o shake.tif
    vbdeblur psf disk:4 --matrix 64x64 -o blur.npz
    """
    if is_blind(spec) and not source:
        raise UsageError(f"'{spec}' needs an image to estimate the PSF from: add --from IMAGE")
    if bool(matrix) != bool(output and output.suffix == ".npz"):
        raise UsageError("--matrix and -o FILE.npz go together, as in --matrix 64x64 -o blur.npz")
    check_outputs([output], [spec, source], overwrite)

    from vbdeblur.files.aids import PASSED_ON
    from vbdeblur.files.psf import Setting, load_psfs
    from vbdeblur.files.reading import open_picture
    from vbdeblur.pipeline.unused import unused

    if source:
        with about(source):
            picture = open_picture(source, axes=axes and parse_axes(axes), hdu=hdu)
            setting, notices = Setting.of(picture), [each for each in picture.notices if each.code in PASSED_ON]
            psf = _estimate(picture, spec, quiet) if is_blind(spec) else _first(load_psfs([spec], setting))
    else:
        names = (split_hdu(Path(name))[0] for name in (spec, output or ""))
        setting = Setting(bottom_up=any(extension_of(name) in FITS.extensions for name in names))
        given = (name for name, value in (("--axes", axes), ("--hdu", hdu)) if value)
        notices = [unused(name, "it is for the image that --from names") for name in given]
        psf = load_psfs([spec], setting)[0]
    saved = output and _save(psf, output, matrix, setting)
    if quiet:
        return
    click.echo("\n".join((_describe_field if psf.is_field else _describe)(psf.kernel, setting.bottom_up)))
    if psf.fringes:
        click.echo(f"colour fringes: {psf.fringes}")
    if psf.spec:
        click.echo(f"found --psf {psf.spec}")
    elif is_blind(spec) and not output:
        say("No formula gives this PSF: add -o FILE.tif to keep it.")
    for note in (*notices, *psf.notices):
        say(f"warning: {note}")
    if saved:
        say(f"wrote {saved}")


def _first(psfs: Sequence[PSF]) -> PSF:
    """Of the channels that have one."""
    return min(psfs, key=lambda psf: psf.origin == "none")


def _estimate(picture: Picture, spec: str, quiet: bool) -> PSF:
    from vbdeblur.batch.series import LINEAR_LIGHT
    from vbdeblur.core.threads import available_cores
    from vbdeblur.pipeline.estimating import estimate_blur

    hidden = quiet or not sys.stderr.isatty()
    with click.progressbar(length=100, label="Estimating", file=sys.stderr, hidden=hidden) as bar:

        def advance(share: float) -> None:
            bar.update(round(100 * share) - bar.pos)

        light = LINEAR_LIGHT[picture.tone]
        return estimate_blur(picture.image(), spec, available_cores(), advance, picture.bottom_up, None, light)


def _save(psf: PSF, path: Path, frame: tuple[int, ...] | None, setting: Setting) -> str:
    """Returns what was written, in words."""
    if frame is None:
        from vbdeblur.files.psf import upside_down
        from vbdeblur.files.psf_file import estimate_record, write_psf_file
        from vbdeblur.files.writing import is_turned_over

        turned = extension_of(path) and is_turned_over(setting, path)
        write_psf_file(
            path,
            upside_down(psf.kernel) if turned else psf.kernel,
            estimate_record(psf) if psf.origin == "estimate" else None,
        )
        return str(path)

    from scipy import sparse

    from vbdeblur.files.staging import naming, staged
    from vbdeblur.optics.blur import Blur

    blur = Blur(psf.kernel, frame)
    matrix = blur.tosparse()
    with staged(path) as drafts, naming(path), drafts[path].open("wb") as file:
        sparse.save_npz(file, matrix)
    return f"{path}: {matrix.nnz:,} entries, from a scene of {describe_shape(blur.scene_shape)} to the frame"


def _describe(kernel: Array, bottom_up: bool) -> Iterator[str]:
    import numpy as np

    from vbdeblur.batch.display import kernel_views
    from vbdeblur.optics.measured import centre_and_spread

    views = kernel_views(np.flip(kernel, -2) if bottom_up else kernel)
    for name, view in views.items():
        yield from [name] * (len(views) > 1)
        yield from _sketch(view)
    centre, spread = (", ".join(f"{value:z.2f}" for value in values) for values in centre_and_spread(kernel))
    order = ", ".join("zyx"[-kernel.ndim :])
    yield f"{describe_shape(kernel.shape)} pixels ({order}), with {kernel.max():.2%} of the light in the brightest"
    yield f"standard deviation {spread}; centroid {centre} from the origin"


def _describe_field(field: Array, bottom_up: bool) -> Iterator[str]:
    import numpy as np

    from vbdeblur.optics.field import mosaic
    from vbdeblur.optics.measured import centre_and_spread

    rows, columns = (np.unique(np.linspace(0, n - 1, MOST_KERNELS).round().astype(int)) for n in field.shape[:2])
    yield from _sketch(mosaic(field[np.ix_(rows, columns)])[:: -1 if bottom_up else 1])
    spreads = [math.hypot(*centre_and_spread(kernel)[1]) for row in field for kernel in row]
    drawn = f", of which {len(rows)} x {len(columns)} are drawn" * (max(field.shape[:2]) > MOST_KERNELS)
    yield f"a field of {describe_shape(field.shape[:2])} kernels{drawn}, each {describe_shape(field.shape[2:])} pixels"
    yield f"RMS radius from {min(spreads):.2f} to {max(spreads):.2f}"


def _sketch(view: Array) -> Iterator[str]:
    """Two characters to a cell, since they are twice as tall as wide."""
    import numpy as np

    step = math.ceil(max(view.shape) / MOST_CELLS)
    for axis, size in enumerate(view.shape):
        view = np.maximum.reduceat(view, np.arange(0, size, step), axis)
    shades = (np.sqrt(view / view.max()) * (len(SHADES) - 1)).round().astype(int)
    lines = ["".join(2 * SHADES[shade] for shade in row).rstrip() for row in shades]
    yield from "\n".join(lines).strip("\n").split("\n")
