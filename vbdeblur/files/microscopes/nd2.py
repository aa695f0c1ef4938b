"""Nikon's ND2, through the nd2 package, which also writes its OME-XML."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from vbdeblur.core.arrays import Array
from vbdeblur.core.notices import Notice
from vbdeblur.files import ome
from vbdeblur.files.description import Channel, hex_colour, positive, voxel
from vbdeblur.files.microscopes.series import Index, label, split
from vbdeblur.files.picture import Picture
from vbdeblur.files.rasters import kept_open

AIRY_DIAMETER = 1.22  # in wavelengths over the numerical aperture
STOPPED = Notice("missing-planes", "The run was stopped before its last frame: those that it lacks are zeros.")
TRANSMITTED = {"brightfield", "phaseContrast", "diContrast"}


def read(path: Path) -> list[Picture]:
    with path.open("rb") as handle, nd2.ND2File(handle) as file:  # given a name, it would insist on the extension
        sizes = {"Y": 1, "X": 1} | dict(file.sizes)
        loops = {axis: size for axis, size in sizes.items() if axis not in "CYXS"}
        frame = [sizes.get(axis, 1) for axis in "CYXS"]
        opened = kept_open(lambda stack: stack.enter_context(nd2.ND2File(stack.enter_context(path.open("rb")))))
        lock = threading.Lock()

        @lru_cache(1)
        def read_frame(number: int) -> Array:
            return opened().read_frame(number).reshape(frame)

        def plane(index: Index, rows: slice, columns: slice) -> Array:
            number = np.ravel_multi_index([index[axis] for axis in loops], list(loops.values())) if loops else 0
            with lock:
                values = read_frame(int(number))[index.get("C", 0), rows, columns, ::-1]  # colours are stored as BGR
            return np.array(values if "S" in sizes else values[..., 0])

        channels, size, places, pictures = _channels(file), _voxel(file), [], []
        for index, picture in split(sizes, file.dtype, plane):
            places.append(index.get("P", 0))
            pictures.append(
                replace(picture, name=label(path.stem, index), voxel=size, interval=_interval(file), channels=channels)
            )
        try:
            root, images = ome.parse(file.ome_metadata().to_xml())
        except NotImplementedError:  # the old format
            return list(ome.all_described(pictures))
        except IndexError:
            return list(ome.all_described([replace(picture, notices=(STOPPED,)) for picture in pictures]))
    for pixels in () if size else root.findall("{*}Image/{*}Pixels"):  # the package puts 1 µm for no size
        pixels.attrib = {name: value for name, value in pixels.items() if not name.startswith("PhysicalSize")}
    pairs = zip(pictures, places, strict=True)
    return [replace(ome.described(picture, root, images[at]), channels=channels) for picture, at in pairs]


def _interval(file: Any) -> float | None:
    """As it was planned. A finished run's XML has the true times."""
    return next((positive(loop.parameters.periodMs, 1e-3) for loop in file.experiment if loop.type == "TimeLoop"), None)


def _voxel(file: Any) -> tuple[float, ...] | None:
    if not all(each.volume.axesCalibrated[0] for each in getattr(file.metadata, "channels", None) or ()):
        return None
    x, y, z = (positive(size, 1000) for size in file.voxel_size())
    return voxel(z if "Z" in file.sizes else None, y, x)


def _microscope(flags: set[str]) -> Any:
    if "transmitDetector" in flags or (flags & TRANSMITTED and "fluorescence" not in flags):
        return "transmitted"
    return None if "multiphoton" in flags else "confocal" if any("Confocal" in flag for flag in flags) else "widefield"


def _channels(file: Any) -> tuple[Channel, ...]:
    channels = []
    for each in getattr(file.metadata, "channels", None) or ():
        scope, dye = each.microscope, each.channel
        microscope = _microscope(set(scope.modalityFlags))
        channel = Channel(
            name=dye.name or None,
            microscope=microscope,
            na=positive(scope.objectiveNumericalAperture),
            index=positive(scope.immersionRefractiveIndex),
            wavelength=positive(dye.emissionLambdaNm),
            excitation=positive(dye.excitationLambdaNm),
            colour=hex_colour(dye.color),
        )
        # The file gives the pinhole's diameter in the magnified image.
        pinhole, light = positive(scope.pinholeDiameterUm, 1000), channel.excitation or channel.wavelength
        if microscope == "confocal" and pinhole and light and channel.na and scope.objectiveMagnification:
            airy = AIRY_DIAMETER * light / channel.na * scope.objectiveMagnification
            channel = replace(channel, pinhole=round(pinhole / airy, 2))
        channels.append(channel)
    return tuple(channels)
