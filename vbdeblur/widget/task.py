"""One press of the button: from layers and settings, through `vbdeblur.restore`, to new layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import vbdeblur
from vbdeblur.core.arrays import Array, shape_of, whole
from vbdeblur.core.axes import describe_shape
from vbdeblur.errors import UsageError
from vbdeblur.optics.specs import MICROSCOPES, NONE, is_blind, parse_spec
from vbdeblur.widget import layers
from vbdeblur.widget.layers import Dims, Layer

MOST_VALUES = 2**28  # the input and its results then take about 4 GB
LOOKS = ("contrast_limits", "colormap", "gamma", "blending")


class NewLayers(NamedTuple):
    layers: list[tuple[Array, dict[str, Any]]]  # for `add_image`: the PSF, the deviation and the result
    summary: str
    warnings: list[str]


class Task:
    """It reads the layers' settings when it is made, on the interface's thread. `run` may then be on any other."""

    def __init__(
        self,
        image: Layer | None,
        psf: str | Layer,
        dims: Dims,
        *,
        in_view: bool = True,
        subject: Layer | None = None,
        method: str = "vb",
        strength: float = 1.0,
    ) -> None:
        if image is None:
            raise UsageError("open an image first")
        self.name, self.rgb, self.axes = image.name, image.rgb, layers.axes_of(image)
        self.options: dict[str, Any] = {"method": method, "strength": strength}
        self.psf: str | Array
        self.psf, is_deep = _completed(psf.strip(), image) if isinstance(psf, str) else self._kernel(psf, image)
        blurred = "ZYX" if is_deep else "YX"
        self.region = layers.region_in_view(image, dims, blurred) if in_view else whole(layers.extent_of(image))
        if math.prod(shape_of(self.region)) * (3 if self.rgb else 1) > MOST_VALUES:
            raise UsageError(
                f"{describe_shape(shape_of(self.region))} pixels are too many to hold in memory: "
                "zoom in, or use the vbdeblur command, which works from disk"
            )
        corner = [part.start for part in self.region]
        self.pixels, self.placement = layers.full_size(image), layers.placement(image, corner)
        self.looks = {name: getattr(image, name) for name in LOOKS}
        self.subject = None
        if subject is not None:
            plane = tuple(
                np.clip(layers.slider_indices(subject, dims), 0, np.subtract(layers.extent_of(subject), 1))[:-2]
            )
            to_labels = np.linalg.solve(
                layers.plane_to_world(subject, [*plane, 0, 0]), layers.plane_to_world(image, corner)
            )
            self.subject = layers.full_size(subject), plane, to_labels

    def _kernel(self, psf: Layer, image: Layer) -> tuple[Any, bool]:
        """A PSF layer's array, and whether it is a volume."""
        if psf is image:
            raise UsageError("the PSF layer is the image itself: choose a picture of a point, or none")
        own, wanted = layers.voxel_of(psf).get("X"), layers.voxel_of(image).get("X")
        if own and wanted and not math.isclose(own, wanted, rel_tol=0.02):
            raise UsageError(
                f"the PSF layer's pixels are {own:g} nm and the image's {wanted:g}: "
                "the vbdeblur command resamples a PSF, but the widget doesn't"
            )
        values = layers.full_size(psf)
        return values[..., :3] if psf.rgb else values, sum(n > 1 for n in layers.extent_of(psf)) == 3

    def run(self, progress: Callable[[float], None] | None = None) -> NewLayers:
        pixels = np.asarray(self.pixels[self.region])
        subject = self.subject and layers.painted(*self.subject, shape_of(self.region)[-2:])
        if subject is not None and not subject.any():
            raise UsageError("nothing is painted on the part to be restored: paint the subject, or choose none")
        result = vbdeblur.restore(
            pixels[..., :3] if self.rgb else pixels,
            self.psf if isinstance(self.psf, str) else np.asarray(self.psf),
            axes=self.axes + "S" * self.rgb,
            subject=subject,
            progress=progress,
            **self.options,
        )
        assert result.variance is not None
        mean = _as_colours(result.mean, pixels) if self.rgb else result.mean
        deviation = np.sqrt(result.variance.mean(-1) if self.rgb else result.variance)
        top = float(np.quantile(deviation[np.isfinite(deviation)], 0.999)) if np.isfinite(deviation).any() else 0
        hidden = {"visible": False, "rgb": False, "colormap": "magma"}
        made = [
            ("PSF", *self._placed_kernel(result.psf)),
            ("deviation", deviation, self.placement | {"contrast_limits": (0, top or 1)}),
        ]
        new = [(values, keywords | hidden | {"name": f"{self.name} {name}"}) for name, values, keywords in made]
        new.append((mean, self.placement | self.looks | {"name": f"{self.name} restored", "rgb": self.rgb}))
        method = result.method + " (trained network)" * result.network
        spec = f", PSF {result.psf_spec}" if result.psf_spec else ""
        summary = f"Restored {describe_shape(shape_of(self.region))} by {method}{spec}, noise {result.noise:.3g}."
        return NewLayers(new, summary, result.warnings)

    def _placed_kernel(self, kernel: Array) -> tuple[Array, dict[str, Any]]:
        """In the region's corner, on the image's own axes and pixels. Of a field, the middle one."""
        kernel = kernel[len(kernel) // 2, kernel.shape[1] // 2] if kernel.ndim == 4 else kernel
        own = "ZYX"[-kernel.ndim :]
        return kernel[*(slice(None) if axis in own else None for axis in self.axes)], self.placement


def _completed(spec: str, image: Layer) -> tuple[str, bool]:
    """The spec, with the layer's voxel where a microscope's leaves it out; and whether it may be a volume's."""
    if not spec:
        raise UsageError("type a PSF, such as gauss:2 or auto, or choose a PSF layer")
    if is_blind(spec) or spec == NONE:
        return spec, False
    formula = parse_spec(spec)
    if isinstance(formula, Path) or formula.family not in MICROSCOPES:
        return spec, isinstance(formula, Path)
    voxel = layers.voxel_of(image)
    numbers = {key: voxel[axis] for key, axis in (("pixel", "X"), ("step", "Z")) if axis in voxel} | formula.parameters
    return f"{formula.family}:{','.join(f'{key}={value:g}' for key, value in numbers.items())}", True


def _as_colours(mean: Array, pixels: Array) -> Array:
    """With the input's alpha and type, since napari shows RGB by its type's range."""
    if pixels.dtype.kind in "ui":
        mean = mean.round().clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)
    return np.concatenate([mean.astype(pixels.dtype), pixels[..., 3:]], -1)
