"""One picture that shows a restoration: before, after, its uncertainty, the PSF and any runners-up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vbdeblur.api import restore
from vbdeblur.batch.canvas import Canvas
from vbdeblur.batch.display import DisplayRange, as_rgb, heat_map, kernel_views, over_channels
from vbdeblur.batch.series import Series
from vbdeblur.core.arrays import Array, Region, relative, shape_of
from vbdeblur.files.picture import Picture
from vbdeblur.pipeline.finer import on_fine_grid
from vbdeblur.pipeline.parts import split

PLANES = 31  # of a stack, the most that are compared
MIDDLE = 3072  # the detail is chosen from this many pixels on a side
PANEL = 512  # the most pixels shown on a side: shrinking a larger image would hide its blur
SMALLEST = 256  # room for the captions and the side column
SIDE = 128
RIVAL = 256  # the most pixels shown on a side of each runner-up
MARGIN, GAP, HEADER = 24, 12, 60
BACKGROUND, OUTLINE, TITLE, CAPTION = "#14161b", "#353a45", "#f2f3f5", "#9aa1ae"


class Sheet:
    def __init__(self, width: int, height: int) -> None:
        self.image = Image.new("RGB", (width, height), BACKGROUND)
        self.draw = ImageDraw.Draw(self.image)

    def text(self, x: int, y: int, words: str, size: int = 14, colour: str = CAPTION, anchor: str = "ls") -> None:
        self.draw.text((x, y), words, colour, ImageFont.load_default(size), anchor)

    def heading(self, x: int, width: int, title: str, caption: str) -> None:
        self.text(x, HEADER - 14, title, 22, TITLE)
        self.text(x + width, HEADER - 14, caption, anchor="rs")

    def picture(self, x: int, y: int, rgb: Array, width: int, height: int) -> None:
        """Enlarged pixels stay square, so that nothing here looks like blur."""
        method = Image.Resampling.NEAREST if width >= rgb.shape[1] else Image.Resampling.BOX
        self.image.paste(Image.fromarray(rgb).resize((width, height), method), (x, y))
        self.draw.rectangle((x - 1, y - 1, x + width, y + height), outline=OUTLINE)


def preview_of(series: Series, canvas: Canvas) -> Picture:
    """Of the middle of a plane that is rich in contrast."""
    image, psfs, scale = series.image, series.psfs, series.settings.scale
    planes = split(image, [2])
    middles = [(span, (span.start + span.stop - MIDDLE // scale) // 2) for span in series.window]
    middle = tuple(slice(max(s.start, at), min(s.stop, at + MIDDLE // scale)) for s, at in middles)
    some = planes[:: len(planes) // PLANES + 1]
    plane = max(some, key=lambda part: float(np.nan_to_num(part.read(middle).values, posinf=0, neginf=0).std()))
    region = plane.locate(middle)
    place = relative(on_fine_grid(region, image.axes, scale), canvas.extent)
    rows = slice(None, None, -1 if series.picture.bottom_up else 1)

    def shown(values: Array) -> Array:
        values = np.moveaxis(plane.from_image(values), 0, -1)[rows]
        return values if plane.channels == 3 else values[..., 0]

    variance = canvas.rasters.get("variance")
    channel = region[image.axes.find("C" if image.size("C") > 1 else "S")].start if len(psfs) > 1 else 0
    psf = psfs[channel]
    pixels = render_preview(
        shown(image.pixels[region]).repeat(scale, 0).repeat(scale, 1),
        shown(canvas.rasters["restored"][place]),
        None if variance is None else np.sqrt(shown(variance[canvas.in_variance(place)].reshape(shape_of(place)))),
        (psf.kernel[rows] if psf.is_field else psf.kernel)[..., rows, :],
        [rival.spec for rival in psf.rivals if rival.spec and scale == 1],
        series.settings.linear_light,
    )
    return Picture(pixels, "YXS", "rgb")


def render_preview(
    before: Array,
    after: Array,
    deviation: Array | None,
    kernel: Array,
    rivals: Sequence[str] = (),
    linear_light: bool | None = None,
) -> Array:
    """An 8-bit RGB picture. The images are 2-D, grey or with channels last, in any one unit.

    Of a large image it shows, pixel for pixel, the part that changed most. Below that, a small crop is restored
    with each of `rivals`, the specs that an estimate came ahead of.
    """
    whole, whole_after = before, after
    region = _most_changed(before, after)
    is_detail = before[region].shape != before.shape
    before, after = before[region], after[region]
    levels = DisplayRange.of_image(before if before.dtype == np.uint8 else after)
    zoom = PANEL // max(before.shape[:2])
    height, width = zoom * before.shape[0], zoom * before.shape[1]
    where = f"detail at x {region[1].start}, y {region[0].start}" if is_detail else ""
    panels = [("Before", where, as_rgb(before, levels)), ("After", "", as_rgb(after, levels))]
    scale = None
    if deviation is not None:
        spread = over_channels(deviation[region])
        scale = DisplayRange.of_map(spread)
        panels.append(("Uncertainty", "standard deviation", heat_map(spread, scale)))

    column = max(width, SMALLEST)
    side = MARGIN + len(panels) * (column + GAP) + GAP
    body = max(height, SMALLEST + (SIDE + GAP) * (kernel.ndim == 3))
    tried = _tried(whole, whole_after, rivals, linear_light) if rivals else {}
    sheet = Sheet(side + SIDE + MARGIN, HEADER + body + MARGIN + (HEADER + min(RIVAL, len(whole))) * bool(tried))
    if tried:
        _draw_rivals(sheet, HEADER + body, {name: as_rgb(crop, levels) for name, crop in tried.items()})
    for index, (title, caption, rgb) in enumerate(panels):
        left = MARGIN + index * (column + GAP)
        sheet.heading(left, column, title, caption)
        sheet.picture(left, HEADER, rgb, width, height)
    below = _draw_kernel(sheet, side, kernel)
    if scale is not None:
        _draw_colour_bar(sheet, side, below + 2 * GAP, HEADER + body, scale)
    return np.array(sheet.image)


def _tried(before: Array, after: Array, rivals: Sequence[str], linear_light: bool | None) -> dict[str, Array]:
    """The busiest crop as it was restored, and then as each rival restores it."""
    crop = _most_changed(before, np.roll(before, (3, 3), (0, 1)), RIVAL)
    tried = {"this result": after[crop]}
    for spec in rivals:
        margin = RIVAL // 4 + int(float(spec.split(":")[1].split(",")[0]))
        around = tuple(slice(max(0, span.start - margin), span.stop + margin) for span in crop)
        axis = -1 if before.ndim == 3 else None
        mean = restore(before[around], spec, channel_axis=axis, linear_light=linear_light, variance=False).mean
        tried[f"--psf {spec}"] = mean[relative(crop, around)]
    return tried


def _draw_rivals(sheet: Sheet, top: int, crops: dict[str, Array]) -> None:
    sheet.text(MARGIN, top + HEADER - 26, "Runners-up", 18, TITLE)
    pitch = min(RIVAL + GAP, (sheet.image.width - 2 * MARGIN + GAP) // len(crops))
    for index, (name, rgb) in enumerate(crops.items()):
        shown = rgb[:, : pitch - GAP]
        sheet.text(MARGIN + index * pitch, top + HEADER - 6, name)
        sheet.picture(MARGIN + index * pitch, top + HEADER, shown, shown.shape[1], len(shown))


def _most_changed(before: Array, after: Array, side: int = PANEL) -> Region:
    """A window of at most `side` pixels a side, found on a coarse grid so that size costs nothing."""
    stride = -(-max(before.shape[:2]) // PANEL)
    coarse = np.s_[::stride, ::stride]
    change = np.nan_to_num(over_channels(after[coarse].astype(float) - before[coarse]), posinf=0)
    rows, columns = (max(min(side // stride, n), 1) for n in change.shape)
    total = np.pad(change.cumsum(0).cumsum(1), (1, 0))
    windows = total[rows:, columns:] - total[:-rows, columns:] - total[rows:, :-columns] + total[:-rows, :-columns]
    corner = np.unravel_index(windows.argmax(), windows.shape)
    starts = [max(0, min(int(at) * stride, n - side)) for at, n in zip(corner, before.shape, strict=False)]
    return tuple(slice(start, start + side) for start in starts)


def _draw_kernel(sheet: Sheet, left: int, kernel: Array) -> int:
    """Returns where the drawing ends."""
    sheet.heading(left, SIDE, "PSF", "")
    views, top = kernel_views(kernel), HEADER
    for name, view in views.items():
        side = max(view.shape) + 2
        square = np.pad(view, [((side - n) // 2, (side - n + 1) // 2) for n in view.shape])
        sheet.picture(left, top, as_rgb(square, DisplayRange(0, view.max(), 0.6)), SIDE, SIDE)
        if len(views) > 1:
            sheet.text(left + 6, top + 16, name)
        top += SIDE + GAP
    sheet.text(left, top + 8, " x ".join(map(str, kernel.shape[-2 if kernel.ndim == 4 else 0 :][::-1])) + " px")
    return top + 8


def _draw_colour_bar(sheet: Sheet, left: int, top: int, bottom: int, levels: DisplayRange) -> None:
    sheet.text(left, top + 12, "Uncertainty", colour=TITLE)
    top += 22
    ramp = np.linspace(1, 0, bottom - top)[:, None]
    sheet.picture(left, top, heat_map(ramp, DisplayRange(0, 1)), 16, bottom - top)
    for share, anchor in ((1, "lt"), (0.5, "lm"), (0, "ls")):
        sheet.text(left + 26, round(bottom - share * (bottom - top)), f"{share * levels.high:g}", anchor=anchor)
