"""Choose what the preview shows of a series: the middle of a plane that is rich in contrast."""

from __future__ import annotations

import numpy as np

from vbdeblur.batch.canvas import Canvas
from vbdeblur.batch.preview import render_preview
from vbdeblur.batch.series import Series
from vbdeblur.core.arrays import Array
from vbdeblur.files.picture import Picture
from vbdeblur.pipeline.parts import relative, shape_of, split

PLANES = 31  # of a stack, the most that are compared
SIDE = 3072  # the preview chooses its detail from this much of the middle


def preview_of(series: Series, canvas: Canvas) -> Picture:
    image, psfs = series.image, series.psfs
    planes = split(image, [2])
    middles = [(span, (span.start + span.stop - SIDE) // 2) for span in series.window]
    middle = tuple(slice(max(s.start, at), min(s.stop, at + SIDE)) for s, at in middles)
    some = planes[:: len(planes) // PLANES + 1]
    plane = max(some, key=lambda part: float(np.nan_to_num(part.read(middle).values, posinf=0, neginf=0).std()))
    region = plane.locate(middle)
    place = relative(region, canvas.extent)
    rows = slice(None, None, -1 if series.picture.bottom_up else 1)

    def shown(values: Array) -> Array:
        values = np.moveaxis(plane.from_image(values), 0, -1)[rows]
        return values if plane.channels == 3 else values[..., 0]

    variance = canvas.rasters.get("variance")
    channel = region[image.axes.find("C" if image.size("C") > 1 else "S")].start if len(psfs) > 1 else 0
    psf = psfs[channel]
    pixels = render_preview(
        shown(image.pixels[region]),
        shown(canvas.rasters["restored"][place]),
        None if variance is None else np.sqrt(shown(variance[canvas.in_variance(place)].reshape(shape_of(place)))),
        (psf.kernel[rows] if psf.is_field else psf.kernel)[..., rows, :],
        [rival.spec for rival in psf.rivals if rival.spec],
        series.settings.linear_light,
    )
    return Picture(pixels, "YXS", "rgb")
