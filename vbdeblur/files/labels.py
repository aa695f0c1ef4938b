"""Label images: each object's pixels hold its number."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import numpy as np

from vbdeblur.errors import UsageError
from vbdeblur.files.layers import open_layer, read_layer
from vbdeblur.pipeline.parts import Raster


def read_labels(path: Path) -> Raster:
    """Saved under a colourful look-up table, the numbers are the palette's indices."""
    picture, values = open_layer(path), read_layer(path)
    if picture.colour == "grey" or len(values.shape) == 2:
        return values
    from PIL import Image, UnidentifiedImageError

    with suppress(UnidentifiedImageError), Image.open(path) as image:
        if image.mode == "P" and picture.is_flat:
            return np.asarray(image)
    raise UsageError(
        f"the label image '{path}' holds colours: save the objects' numbers, as an 8, 16 or 32-bit grey image"
    )
