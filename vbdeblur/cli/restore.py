"""vbdeblur restore"""

import json
import time
from pathlib import Path

import click


@click.command("restore")
@click.argument("inputs", nargs=-1, type=Path)
@click.option("--psf", required=True)
@click.option("-o", "output", type=Path)
@click.option("--float", "as_float", is_flag=True)
@click.option("--json", "as_json", is_flag=True)
@click.option("--overwrite", is_flag=True)
@click.option("--method", default="vb")
@click.option("--weight", default="evidence")
@click.option("--engine", default="auto")
@click.option("--noise", type=float)
@click.option("--strength", default=1.0)
@click.option("--seed", default=0)
@click.option("--jobs", type=int)
@click.option("--linear-light", is_flag=True)
@click.option("--keep-hot-pixels", is_flag=True)
@click.option("--verbose", is_flag=True)
def command(inputs, psf, output, as_float, as_json, overwrite, weight, verbose, **options):
    import imageio.v3 as iio
    import numpy as np
    import tifffile

    from vbdeblur.api import restore

    for path in inputs:
        start = time.perf_counter()
        image = tifffile.imread(path) if path.suffix == ".tif" else iio.imread(path)
        colour = -1 if image.ndim == 3 and image.shape[-1] == 3 else None
        result = restore(
            image, psf, channel_axis=colour, weight=weight if weight[0].isalpha() else float(weight), **options
        )
        out = output or path.with_suffix(".restored.tif" if as_float or path.suffix == ".tif" else ".restored.png")
        beside = output or path
        mean = result.mean.astype("f4")
        if not as_float and image.dtype.kind != "f":
            mean = mean.round().clip(0, np.iinfo(image.dtype).max).astype(image.dtype)
        (tifffile.imwrite if out.suffix == ".tif" else iio.imwrite)(out, mean)
        tifffile.imwrite(beside.with_suffix(".variance.tif"), result.variance.astype("f4"))
        if psf.endswith("auto"):
            tifffile.imwrite(beside.with_suffix(".psf.tif"), result.psf.astype("f4"))
        row = dict(
            input=str(path),
            status="ok",
            restored=str(out),
            method=result.method,
            psf=result.psf_spec or psf,
            noise=result.noise,
            warnings=result.warnings,
            seconds=time.perf_counter() - start,
        )
        click.echo(json.dumps(row), err=not as_json)
