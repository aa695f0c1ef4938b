"""Which of a TIFF's pages make up each of its images."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Shape
from vbdeblur.core.axes import LIST_AXES
from vbdeblur.core.notices import Notice
from vbdeblur.errors import DeblurError

POSITION = "R"  # tifffile's letter for the positions of Micro-Manager's stage
PART_OF_STACK = Notice(
    "part-of-stack", "The file holds only some planes of a stack: give its folder with --stack to restore the volume."
)


@dataclass(frozen=True)
class Stored:
    series: list[Any]  # tifffile's, one after another
    shape: Shape
    axes: str
    pages: list[Any] | None = None  # if it is only these of the series' pages
    spans: dict[str, slice] = field(default_factory=dict)  # along the axes of the series that it holds only part of
    description: tuple[Any, Any] | None = None  # the root of the OME-XML, and its element for this image
    notices: tuple[Notice, ...] = ()

    @property
    def page(self) -> Any:
        return (self.pages or self.series)[0].keyframe


def find(tiff: Any, choice: int | str | None) -> list[Stored]:
    """Every series of a microscope's file. In any other, several alike are a stack that was written page by page."""
    if tiff.series and tiff.series[0].kind in ("ome", "mmstack"):
        return _of_microscope(tiff)
    full = [series for series in tiff.series if not series.keyframe.is_reduced]
    if not full:
        raise DeblurError("the TIFF file is damaged: it holds no image")
    if choice is not None:
        if str(choice) not in map(str, range(len(tiff.series))):
            raise DeblurError(f"it has no image {choice}: they are numbered from 0 to {len(tiff.series) - 1}")
        return [_whole([tiff.series[int(choice)]])]
    if len({(series.shape, series.keyframe.hash) for series in full}) == 1:
        return [_whole(full)]
    sentence = f"The file holds {len(full)} different images; only the first was read: choose with --hdu."
    return [replace(_whole(full[:1]), notices=(Notice("more-images", sentence),))]


def _whole(series: list[Any]) -> Stored:
    stacked = len(series) > 1
    axes = "I" * stacked + series[0].axes
    spare = (letter for letter in LIST_AXES if letter not in axes)
    axes = "".join(next(spare) if letter in axes[:place] else letter for place, letter in enumerate(axes))
    return Stored(series, (len(series),) * stacked + series[0].shape, axes)


def _of_microscope(tiff: Any) -> list[Stored]:
    """tifffile's series span all the files of a set. Each file stands for only what it holds itself."""
    from vbdeblur.files import ome

    found = [stored for series in tiff.series for stored in _positions(_whole([series]), tiff.filehandle.path)]
    own = [stored for stored in found if stored]
    if not own:
        raise DeblurError("its OME header describes only other files' pixels")
    if not tiff.ome_metadata:
        return own
    root, images = ome.parse(tiff.ome_metadata)
    if len(images) == len(found):
        images = [image for image, stored in zip(images, found, strict=True) if stored]
    else:  # some of the set's files are missing
        images = [image for image in images if _is_stored_in(image, root.get("UUID"), tiff.filename)]
    if len(images) != len(own):
        return own
    pairs = zip(own, images, strict=True)
    return [replace(stored, description=(root, ome.narrowed(image, stored.spans))) for stored, image in pairs]


def _is_stored_in(image: Any, uuid: str | None, name: str) -> bool:
    files = image.findall("{*}Pixels/{*}TiffData/{*}UUID")
    if not files:
        return image.find("{*}Pixels/{*}TiffData") is not None
    return any(file.text == uuid or file.get("FileName") == name for file in files)


def _positions(stored: Stored, path: str) -> Iterator[Stored | None]:
    """For each position of the stage, the block of planes that lies in this file; or None."""
    series = stored.series[0]
    pages = list(series)
    own = np.array([page is not None and Path(page.parent.filehandle.path) == Path(path) for page in pages])
    axes = stored.axes.partition("Y")[0].removesuffix("S")
    several = series.kind == "mmstack" and POSITION in axes
    if own.all() and not several:
        yield stored
        return
    numbers = np.arange(len(pages)).reshape(stored.shape[: len(axes)])
    for block in np.moveaxis(numbers, axes.index(POSITION), 0) if several else [numbers]:
        if not own[block].any():
            yield None
            continue
        letters = axes.replace(POSITION, "") if several else axes
        held = np.nonzero(own[block]) if letters else ()
        spans = {axis: slice(int(at.min()), int(at.max()) + 1) for axis, at in zip(letters, held, strict=True)}
        kept = np.asarray(block[tuple(spans.values())])
        partial = {axis: spans[axis] for axis, a, b in zip(letters, kept.shape, block.shape, strict=True) if a < b}
        yield Stored(
            [series],
            (*kept.squeeze().shape, *stored.shape[len(axes) :]),
            "".join(axis for axis, size in zip(letters, kept.shape, strict=True) if size > 1)
            + stored.axes[len(axes) :],
            [pages[number] for number in kept.flat],
            partial,
            notices=(PART_OF_STACK,) * ("Z" in partial),
        )
