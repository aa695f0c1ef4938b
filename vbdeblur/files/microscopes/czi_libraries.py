"""The planes of a CZI file. No one library serves every Python: Zeiss's ends at 3.13, and czifile starts at 3.12."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.files.microscopes.series import Index

Box = tuple[int, int, int, int]  # x, y, width, height


@dataclass(frozen=True)
class CziScene:
    box: Box
    places: list[Index]  # of its planes
    read: Callable[[Index, Box], Array]  # rows, columns, and grey or red, green and blue


@dataclass(frozen=True)
class CziContents:
    xml: str
    pixel_types: set[str]  # in upper case
    scenes: dict[int, CziScene]


if sys.version_info >= (3, 14):
    import czifile

    @contextmanager
    def open_czi(path: Path) -> Iterator[CziContents]:
        with czifile.CziFile(path, squeeze=False) as file:
            file.set_lock(True)
            types = {block.pixel_type.name for image in file.scenes.values() for block in image.directory_entries}
            yield CziContents(file.metadata(), types, {number: _scene(image) for number, image in file.scenes.items()})

    def _scene(image: Any) -> CziScene:
        def read(place: Index, box: Box) -> Array:
            return image(roi=box, **place).asarray(maxworkers=1).reshape(box[3], box[2], -1)

        places = []
        for block in image.directory_entries:
            spans = {axis: range(*span) for axis, *span in zip(block.dims, block.start, block.stop, strict=True)}
            spans = {axis: span for axis, span in spans.items() if axis not in "YXS"}
            places += [dict(zip(spans, at, strict=True)) for at in product(*spans.values())]
        return CziScene(image.bbox, places, read)

else:
    from pylibCZIrw import czi

    @contextmanager
    def open_czi(path: Path) -> Iterator[CziContents]:
        places: dict[int | None, list[Index]] = defaultdict(list)

        def note(number: int, block: Any) -> bool:
            place = block.coordinate.to_dict()
            places[place.pop("S", None)].append(place)
            return True

        def scene(number: int | None, box: Box) -> CziScene:
            def read(place: Index, box: Box) -> Array:
                return np.flip(file.read(roi=box, plane=place, scene=number), -1)

            return CziScene(box, places[number], read)

        with czi.open_czi(str(path)) as file:
            file.enumerate_subblocks(note)
            channels = {place.get("C", 0) for place in chain(*places.values())}
            boxes = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
            types = {file.get_channel_pixel_type(at).upper() for at in channels}
            yield CziContents(file.raw_metadata, types, {at or 0: scene(at, box) for at, box in boxes.items()})
